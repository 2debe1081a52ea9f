#include "model.h"

#include "Vtop.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif

namespace {

struct SingleThreaded : VerilatedContext {
    SingleThreaded() { threads(1), traceEverOn(VM_TRACE); }
};

struct Verilog : Model {
    SingleThreaded context;
    Vtop top{&context};
#if VM_TRACE
    VerilatedVcdC trace;
#endif

    ~Verilog() override {
        // Verilator's destructors look for the context through a thread-local pointer.
        Verilated::threadContextp(&context);
        top.final();
    }

    bool record([[maybe_unused]] const char *path) {
#if VM_TRACE
        top.trace(&trace, 99);
        trace.open(path);
        return trace.isOpen();
#else
        return false;
#endif
    }

    void list_ports(PortVisitor visit, void *visitor) override {
#define PORT(name, bits) visit(visitor, #name, &top.name, bits);
#include "port_list.h"
    }

    void evaluate([[maybe_unused]] uint64_t time) override {
        top.eval();
#if VM_TRACE
        if (trace.isOpen()) trace.dump(time);
#endif
    }
};

} // namespace

Model *Model::open(const char *trace) {
    auto model = std::make_unique<Verilog>();
    return !trace || model->record(trace) ? model.release() : nullptr;
}
