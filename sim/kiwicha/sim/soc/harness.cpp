// A SoC's three clocks, and the cable on its Ethernet pins. Times are in picoseconds.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "Vtop.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

constexpr uint64_t BYTE_TIME = 8000;
constexpr int GAP_BYTES = 12, RESET_BYTES = 64;

struct Frame {
    uint64_t due;
    std::vector<uint8_t> bytes;
};

struct Clock {
    CData *pin;
    uint64_t period, next;
};

struct Soc {
    VerilatedContext context;
    Vtop top{&context};
    Clock clocks[3];
    uint64_t now = 0;
    std::deque<Frame> incoming;
    std::deque<std::vector<uint8_t>> outgoing;
    std::vector<uint8_t> leaving;
    size_t fed = 0;
    int gap = 0, resetting = RESET_BYTES;

    Soc(uint64_t system_period, uint64_t core_period, const uint8_t *key)
        : clocks{{&top.eth_rx_clock, BYTE_TIME, BYTE_TIME},
                 {&top.sys_clock, system_period, system_period},
                 {&top.core_clock, core_period, core_period}} {
        std::memcpy(top.key.data(), key, sizeof top.key);
        top.reset = 1;
        top.eval();
    }

    // What the cable does before an edge of its clock.
    void carry() {
        top.reset = resetting > 0;
        resetting -= resetting > 0;
        if (top.tx_en) {
            leaving.push_back(top.tx_data);
        } else if (!leaving.empty()) {
            outgoing.push_back(std::move(leaving));
            leaving.clear();
        }
        top.rx_dv = !gap && !top.reset && !incoming.empty() && incoming.front().due <= now;
        gap -= gap > 0;
        if (!top.rx_dv) return;
        top.rx_data = incoming.front().bytes[fed++];
        if (fed == incoming.front().bytes.size()) incoming.pop_front(), fed = 0, gap = GAP_BYTES;
    }

    // Nothing acts on a falling edge, so a clock falls with the next rise of another, and spares an evaluation.
    void next_edge() {
        now = std::min({clocks[0].next, clocks[1].next, clocks[2].next});
        bool still_high = false;
        for (Clock &clock : clocks) {
            still_high |= clock.next == now && *clock.pin;
            *clock.pin = 0;
        }
        if (still_high) top.eval();
        if (clocks[0].next == now) carry();
        for (Clock &clock : clocks)
            if (clock.next == now) *clock.pin = 1, clock.next += clock.period;
        top.eval();
    }
};

}  // namespace

EXPORT Soc *kiwicha_soc_open(uint64_t system_period, uint64_t core_period, const uint8_t *key) {
    try {
        return new Soc(system_period, core_period, key);
    } catch (const std::bad_alloc &) {
        return nullptr;
    }
}

EXPORT void kiwicha_soc_close(Soc *soc) { delete soc; }

EXPORT void kiwicha_soc_reset(Soc *soc) { soc->resetting = RESET_BYTES; }

EXPORT void kiwicha_soc_send(Soc *soc, const uint8_t *bytes, size_t length, uint64_t due) {
    if (length) soc->incoming.push_back({due, {bytes, bytes + length}});
}

// Runs until the time `end`, or until a frame has left the SoC. Returns the time.
EXPORT uint64_t kiwicha_soc_run(Soc *soc, uint64_t end) {
    while (soc->now < end && soc->outgoing.empty()) soc->next_edge();
    return soc->now;
}

EXPORT size_t kiwicha_soc_receive(Soc *soc, uint8_t *bytes, size_t room) {
    if (soc->outgoing.empty()) return 0;
    size_t length = std::min(room, soc->outgoing.front().size());
    std::copy_n(soc->outgoing.front().begin(), length, bytes);
    soc->outgoing.pop_front();
    return length;
}
