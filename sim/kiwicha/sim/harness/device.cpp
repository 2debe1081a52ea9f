// The clock loop of a virtual device, behind the C interface of kiwicha_device.h.
#include <cstdlib>
#include <memory>

#include "kiwicha_device.h"
#include "memory.h"
#include "model.h"
#include "stream.h"

namespace {

constexpr uint64_t kRegisterTimeout = 10000;
constexpr int kResetCycles = 16;

Ports ports_of(Model &model) {
    Ports ports;
    const auto add = [](void *found, const char *name, void *at, unsigned bits) {
        (*static_cast<Ports *>(found))[name] = Port{at, bits};
    };
    model.list_ports(add, &ports);
    return ports;
}

bool ends_with(const std::string &text, const std::string &end) {
    return text.size() >= end.size() && text.compare(text.size() - end.size(), end.size(), end) == 0;
}

} // namespace

struct kiwicha_device {
    std::unique_ptr<Model> model;
    const Ports ports = ports_of(*model);
    std::string violation;
    Stalls stalls;
    std::unique_ptr<uint8_t, decltype(&std::free)> bytes;
    Memory memory;
    std::map<std::string, Stream> streams;
    std::vector<Port> clocks, resets; // every clock domain runs in step
    uint64_t cycle = 0;

    kiwicha_device(Model *opened, const kiwicha_device_options &options)
        : model(opened), stalls(options.stall, options.seed),
          bytes(static_cast<uint8_t *>(std::calloc(options.memory_bytes + 1, 1)), &std::free),
          memory(ports, bytes.get(), options, stalls, violation) {
        for (const auto &[name, port] : ports) {
            if (ends_with(name, "aclk")) clocks.push_back(port);
            if (ends_with(name, "aresetn")) resets.push_back(port);
            if (!ends_with(name, "_tvalid")) continue;
            const std::string stream = name.substr(0, name.size() - 7);
            streams.try_emplace(stream, ports, stream, stalls, violation);
        }
    }

    void settle(uint8_t level) {
        for (const Port &clock : clocks) clock.bit() = level;
        model->evaluate(10 * cycle + 5 * level);
    }

    // One cycle. `observe` sees the settled outputs just before the rising edge.
    template <class Observe> void tick(Observe observe) {
        memory.drive(cycle);
        for (auto &[name, stream] : streams) stream.drive();
        settle(0);
        observe();
        memory.sample(cycle);
        for (auto &[name, stream] : streams) stream.sample(cycle);
        settle(1);
        cycle++;
    }

    template <class Done> int run_until(Done done, uint64_t timeout) {
        for (; violation.empty(); timeout--) {
            if (done()) return 0;
            if (!timeout) return KIWICHA_DEVICE_TIMEOUT;
            tick([] {});
        }
        return KIWICHA_DEVICE_VIOLATION;
    }

    // One AXI4-Lite transaction: offer each of the `requests` channels, and await `response`.
    int transact(std::vector<std::string> requests, const std::string &response, uint32_t *value) {
        const auto port = [&](const std::string &name) { return ports("s_axil_" + name); };
        const Port answered = port(response + "valid");
        std::vector<std::pair<Port, Port>> channels;
        for (const std::string &name : requests) channels.emplace_back(port(name + "valid"), port(name + "ready"));
        for (auto &[valid, ready] : channels) valid.bit() = 1;
        port(response + "ready").bit() = 1;
        int status = KIWICHA_DEVICE_TIMEOUT;
        for (uint64_t left = kRegisterTimeout; left && status == KIWICHA_DEVICE_TIMEOUT; left--) {
            std::vector<Port> accepted;
            tick([&] {
                for (auto &[valid, ready] : channels)
                    if (ready.bit()) accepted.push_back(valid);
                if (!answered.bit()) return;
                status = port(response + "resp").get() ? KIWICHA_DEVICE_REFUSED : 0;
                if (value) *value = port("rdata").get();
            });
            for (const Port &valid : accepted) valid.bit() = 0;
        }
        return violation.empty() ? status : KIWICHA_DEVICE_VIOLATION;
    }

    bool address(const char *name, uint32_t offset) {
        const Port port = ports(name);
        if (!port || uint64_t{offset} >> port.bits) return false;
        port.set(offset);
        return true;
    }

    Stream *stream(const char *name) {
        auto found = streams.find(name);
        return found == streams.end() ? nullptr : &found->second;
    }
};

kiwicha_device *kiwicha_device_open(const kiwicha_device_options *options) {
    Model *model = Model::open(options->trace);
    if (!model) return nullptr;
    auto device = std::make_unique<kiwicha_device>(model, *options);
    if (!device->bytes) return nullptr;
    kiwicha_device_reset(device.get());
    return device.release();
}

void kiwicha_device_close(kiwicha_device *device) { delete device; }

void kiwicha_device_reset(kiwicha_device *device) {
    device->memory.reset(device->cycle + kResetCycles);
    for (auto &[name, stream] : device->streams) stream.reset();
    device->violation.clear();
    device->memory.drive(device->cycle);
    for (auto &[name, stream] : device->streams) stream.drive();
    for (const Port &reset : device->resets) reset.bit() = 0;
    for (int held = 0; held < kResetCycles; held++) device->settle(0), device->settle(1), device->cycle++;
    for (const Port &reset : device->resets) reset.bit() = 1;
}

uint64_t kiwicha_device_cycle(const kiwicha_device *device) { return device->cycle; }
const char *kiwicha_device_violation(const kiwicha_device *device) { return device->violation.c_str(); }

int kiwicha_device_read_register(kiwicha_device *device, uint32_t offset, uint32_t *value) {
    if (!device->address("s_axil_araddr", offset)) return KIWICHA_DEVICE_REFUSED;
    return device->transact({"ar"}, "r", value);
}

int kiwicha_device_write_register(kiwicha_device *device, uint32_t offset, uint32_t value) {
    if (!device->address("s_axil_awaddr", offset)) return KIWICHA_DEVICE_REFUSED;
    device->ports("s_axil_wdata").set(value);
    device->ports("s_axil_wstrb").set(0xF);
    return device->transact({"aw", "w"}, "b", nullptr);
}

uint8_t *kiwicha_device_memory(kiwicha_device *device) { return device->bytes.get(); }

int kiwicha_device_use_dram(kiwicha_device *device) {
    return device->memory.use_dram(device->cycle) ? 0 : KIWICHA_DEVICE_REFUSED;
}

const kiwicha_device_traffic *kiwicha_device_memory_traffic(const kiwicha_device *device) {
    return &device->memory.traffic;
}

void kiwicha_device_fail_memory(kiwicha_device *device, uint64_t begin, uint64_t end) {
    device->memory.fail_begin = begin, device->memory.fail_end = end;
}

int kiwicha_device_step(kiwicha_device *device, uint64_t cycles) {
    const uint64_t end = device->cycle + cycles;
    return device->run_until([&] { return device->cycle == end; }, cycles);
}

int kiwicha_device_wait(kiwicha_device *device, uint64_t timeout) {
    const Port irq = device->ports("irq");
    return irq ? device->run_until([&] { return irq.bit(); }, timeout) : KIWICHA_DEVICE_REFUSED;
}

size_t kiwicha_device_item_bytes(kiwicha_device *device, const char *name) {
    const Stream *stream = device->stream(name);
    return stream ? stream->item_bytes : 0;
}

int kiwicha_device_send(kiwicha_device *device, const char *name, const uint8_t *items, size_t count) {
    Stream *stream = device->stream(name);
    if (!stream || !stream->is_input) return KIWICHA_DEVICE_REFUSED;
    stream->send(items, count);
    return 0;
}

int kiwicha_device_await_items(kiwicha_device *device, const char *name, size_t count, uint64_t timeout) {
    const Stream *stream = device->stream(name);
    if (!stream) return KIWICHA_DEVICE_REFUSED;
    return device->run_until([&] { return stream->transferred() >= count; }, timeout);
}

size_t kiwicha_device_transferred(kiwicha_device *device, const char *name) {
    const Stream *stream = device->stream(name);
    return stream ? stream->transferred() : 0;
}

size_t kiwicha_device_take(kiwicha_device *device, const char *name, uint8_t *items, uint64_t *cycles,
                           size_t count) {
    Stream *stream = device->stream(name);
    return stream ? stream->take(items, cycles, count) : 0;
}

int kiwicha_device_hold(kiwicha_device *device, const char *name, int held) {
    Stream *stream = device->stream(name);
    if (!stream) return KIWICHA_DEVICE_REFUSED;
    stream->held = held;
    return 0;
}

int kiwicha_device_set_pin(kiwicha_device *device, const char *name, uint64_t value) {
    const Port port = device->ports(name);
    if (!port || port.bits > 64) return KIWICHA_DEVICE_REFUSED;
    port.set(value);
    return 0;
}

int kiwicha_device_get_pin(kiwicha_device *device, const char *name, uint64_t *value) {
    const Port port = device->ports(name);
    if (!port || port.bits > 64) return KIWICHA_DEVICE_REFUSED;
    *value = port.get();
    return 0;
}
