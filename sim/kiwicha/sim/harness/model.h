// What the harness needs of a Verilated design. Only model.cpp is compiled anew for each design.
#pragma once

#include <cstdint>

class Model {
  public:
    using PortVisitor = void (*)(void *context, const char *name, void *at, unsigned bits);

    // Returns nullptr if `trace` names a file that cannot be written, or the build has no tracing.
    static Model *open(const char *trace);
    virtual ~Model() = default;
    virtual void list_ports(PortVisitor visit, void *context) = 0;
    virtual void evaluate(uint64_t time) = 0;
};
