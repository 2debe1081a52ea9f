// When the words of a DDR3 memory move: the ECPIX-5's, at 100 MHz. All times are in the core's cycles.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

// One channel serves both directions, in transfers of a fixed size. This knows times, and no data.
class Dram {
  public:
    enum Direction { kRead, kWrite, kNeither };
    static constexpr size_t kBurstsInFlight = 8;

    explicit Dram(size_t word_bytes)
        : transfer_bytes(std::max<size_t>(32, word_bytes)), transfer_cycles(transfer_bytes / word_bytes) {
        reset(0);
    }

    const size_t transfer_bytes, transfer_cycles;

    void reset(uint64_t cycle) {
        open_rows_.fill(kClosed);
        facing_ = kRead;
        free_at_ = held_since_ = cycle;
        refresh_at_ = cycle + kRefreshPeriod - kRefresh;
    }

    // The direction that may begin a transfer in this cycle, given those that wait.
    Direction grant(uint64_t cycle, bool read_waits, bool write_waits) {
        if (cycle < free_at_) return kNeither;
        if (cycle >= refresh_at_) {
            open_rows_.fill(kClosed);
            free_at_ = cycle + kRefresh, refresh_at_ += kRefreshPeriod;
            return kNeither;
        }
        const bool waits[] = {read_waits, write_waits};
        const Direction other = facing_ == kRead ? kWrite : kRead;
        if (waits[other] && (!waits[facing_] || cycle - held_since_ >= kHold[facing_])) {
            free_at_ = held_since_ = cycle + kTurnFrom[facing_];
            facing_ = other;
            return kNeither;
        }
        return waits[facing_] ? facing_ : kNeither;
    }

    // Make the granted transfer, which holds `address`. Returns the cycle in which its first word moves.
    uint64_t transfer(uint64_t cycle, uint64_t address) {
        const uint64_t row = address / kRowBytes / kBanks;
        uint64_t &open_row = open_rows_[address / kRowBytes % kBanks];
        if (open_row != row) cycle += kOpen + (open_row == kClosed ? 0 : kClose);
        open_row = row;
        free_at_ = cycle + transfer_cycles;
        return cycle;
    }

  private:
    static constexpr uint64_t kBanks = 8, kRowBytes = 2048, kClosed = UINT64_MAX;
    static constexpr uint64_t kOpen = 3, kClose = 3;
    static constexpr uint64_t kRefresh = 30, kRefreshPeriod = 782;
    static constexpr uint64_t kTurnFrom[] = {12, 7};
    static constexpr uint64_t kHold[] = {32, 16}; // how long a direction keeps the channel while the other waits

    std::array<uint64_t, kBanks> open_rows_;
    Direction facing_;
    uint64_t free_at_, held_since_, refresh_at_;
};
