// An AXI4 memory with ideal timing or that of DRAM, which also checks the manager against the protocol.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "dram.h"
#include "kiwicha_device.h"
#include "ports.h"

// A read sees memory as it was when the address was accepted, and a write lands only with its response.
// AXI allows both, and together they expose a core that does not wait for its own writes.
class Memory {
  public:
    uint64_t fail_begin = 0, fail_end = 0;
    kiwicha_device_traffic traffic = {};

    Memory(const Ports &ports, uint8_t *bytes, const kiwicha_device_options &options, Stalls &stalls,
           std::string &violation)
        : ar_(ports, "m_axi_ar"), aw_(ports, "m_axi_aw"), rdata_(ports("m_axi_rdata")),
          rresp_(ports("m_axi_rresp")), rlast_(ports("m_axi_rlast")), rvalid_(ports("m_axi_rvalid")),
          rready_(ports("m_axi_rready")), wdata_(ports("m_axi_wdata")), wstrb_(ports("m_axi_wstrb")),
          wlast_(ports("m_axi_wlast")), wvalid_(ports("m_axi_wvalid")), wready_(ports("m_axi_wready")),
          bresp_(ports("m_axi_bresp")), bvalid_(ports("m_axi_bvalid")), bready_(ports("m_axi_bready")),
          bytes_(bytes), options_(options), stalls_(stalls), violation_(violation) {}

    bool use_dram(uint64_t cycle) {
        if (!reads_.empty() || !writes_.empty()) return false;
        if (rdata_ || wdata_) dram_.emplace((rdata_ ? rdata_ : wdata_).bytes()).reset(cycle);
        return true;
    }

    void reset(uint64_t cycle) {
        if (dram_) dram_->reset(cycle);
        reads_.clear(), writes_.clear(), words_due_.clear();
        filled_ = 0;
        r_held_ = b_held_ = w_waiting_ = ar_.waiting = aw_.waiting = false;
    }

    // Before the clock edge: set this cycle's inputs.
    void drive(uint64_t cycle) {
        if (rdata_) drive_reads(cycle);
        if (wdata_) drive_writes(cycle);
    }

    // Once the outputs have settled: act on this cycle's handshakes.
    void sample(uint64_t cycle) {
        if (rdata_) sample_reads(cycle);
        if (wdata_) sample_writes(cycle);
        if (dram_) serve(cycle);
    }

  private:
    static constexpr size_t kIdealBurstsInFlight = 64;
    static constexpr uint64_t kNever = UINT64_MAX;
    enum Response : uint8_t { kOkay = 0, kSlverr = 2, kDecerr = 3 };

    struct Address {
        Port addr, len, size, burst, valid, ready;
        bool waiting = false;
        uint64_t offered = 0;
        Address(const Ports &ports, const std::string &prefix)
            : addr(ports(prefix + "addr")), len(ports(prefix + "len")), size(ports(prefix + "size")),
              burst(ports(prefix + "burst")), valid(ports(prefix + "valid")), ready(ports(prefix + "ready")) {}
    };
    struct Burst {
        uint64_t address, due; // of a write's response
        size_t moved, served; // bytes that have crossed the port, and DRAM's channel
        Response response;
        std::vector<uint8_t> data, strobes;
    };

    void check(bool rule, const char *broken) {
        if (!rule && violation_.empty()) violation_ = broken;
    }

    bool accept(Address &channel, size_t width, std::deque<Burst> &bursts) {
        if (!channel.valid.bit() && !channel.waiting) return false;
        const uint64_t address = channel.addr.get(), length = (channel.len.get() + 1) * width;
        const uint64_t offered = address | length << 32;
        check(!channel.waiting || (channel.valid.bit() && offered == channel.offered),
              "an AXI address changed before it was accepted");
        channel.offered = offered;
        channel.waiting = channel.valid.bit() && !channel.ready.bit();
        if (!channel.valid.bit() || channel.waiting) return false;
        check(channel.burst.get() == 1 && 1u << channel.size.get() == width && address % width == 0,
              "an AXI burst is not of whole, aligned, incrementing words");
        check(address % 4096 + length <= 4096, "an AXI burst crosses a 4 KiB boundary");
        Response response = kOkay;
        if (address < fail_end && address + length > fail_begin) response = kSlverr;
        if (address + length > options_.memory_bytes) response = kDecerr;
        bursts.push_back({address, kNever, 0, 0, response, std::vector<uint8_t>(length), {}});
        return true;
    }

    bool has_room(const std::deque<Burst> &bursts) const {
        return bursts.size() < (dram_ ? Dram::kBurstsInFlight : kIdealBurstsInFlight);
    }

    static Burst *first_unserved(std::deque<Burst> &bursts) {
        for (Burst &burst : bursts)
            if (burst.served < burst.data.size()) return &burst;
        return nullptr;
    }

    // How much of a burst will have been served after its next transfer.
    size_t served_next(const Burst &burst) const {
        const size_t size = dram_->transfer_bytes;
        return std::min(burst.data.size(), burst.served + size - (burst.address + burst.served) % size);
    }

    // Let DRAM's channel make a transfer, which decides when its words or its response are due.
    void serve(uint64_t cycle) {
        Burst *read = first_unserved(reads_), *write = first_unserved(writes_);
        if (write && write->moved < served_next(*write)) write = nullptr;
        const Dram::Direction direction = dram_->grant(cycle, read, write);
        if (direction == Dram::kNeither) return;
        Burst &burst = direction == Dram::kRead ? *read : *write;
        const uint64_t due = dram_->transfer(cycle, burst.address + burst.served) + options_.latency;
        const size_t end = served_next(burst);
        if (direction == Dram::kRead)
            for (size_t at = burst.served; at < end; at += rdata_.bytes())
                words_due_.push_back(due + (burst.address + at) % dram_->transfer_bytes / rdata_.bytes());
        else if (end == burst.data.size())
            burst.due = due + dram_->transfer_cycles - 1;
        burst.served = end;
    }

    void drive_reads(uint64_t cycle) {
        ar_.ready.bit() = has_room(reads_) && !stalls_.now();
        if (r_held_) return;
        r_held_ = !words_due_.empty() && words_due_.front() <= cycle && next_read_ <= cycle && !stalls_.now();
        rvalid_.bit() = r_held_;
        if (!r_held_) return;
        words_due_.pop_front();
        Burst &burst = reads_.front();
        rdata_.write(&burst.data[burst.moved]);
        burst.moved += rdata_.bytes();
        rresp_.bit() = burst.response;
        rlast_.bit() = burst.moved == burst.data.size();
    }

    void sample_reads(uint64_t cycle) {
        if (r_held_ && rready_.bit()) {
            r_held_ = false;
            next_read_ = cycle + options_.beat_interval;
            if (rlast_.bit()) reads_.pop_front();
        }
        if (!accept(ar_, rdata_.bytes(), reads_)) return;
        Burst &burst = reads_.back();
        traffic.bytes_read += burst.data.size(), traffic.read_bursts[ar_.len.get()]++;
        if (!dram_) words_due_.insert(words_due_.end(), ar_.len.get() + 1, cycle + options_.latency);
        if (burst.response == kOkay) std::memcpy(burst.data.data(), bytes_ + burst.address, burst.data.size());
    }

    void drive_writes(uint64_t cycle) {
        aw_.ready.bit() = has_room(writes_) && !stalls_.now();
        wready_.bit() = filled_ < writes_.size() && next_write_ <= cycle && !stalls_.now();
        if (b_held_) return;
        b_held_ = filled_ > 0 && writes_.front().due <= cycle && !stalls_.now();
        bvalid_.bit() = b_held_;
        if (!b_held_) return;
        const Burst &burst = writes_.front();
        bresp_.bit() = burst.response;
        for (size_t at = 0; burst.response == kOkay && at < burst.data.size(); at++)
            if (burst.strobes[at / 8] >> at % 8 & 1) bytes_[burst.address + at] = burst.data[at];
    }

    void sample_writes(uint64_t cycle) {
        check(!w_waiting_ || wvalid_.bit(), "AXI write data was withdrawn before it was accepted");
        w_waiting_ = wvalid_.bit() && !wready_.bit();
        if (wvalid_.bit() && wready_.bit()) {
            Burst &burst = writes_[filled_];
            burst.strobes.resize((burst.data.size() + 7) / 8);
            wdata_.read(&burst.data[burst.moved]);
            const size_t width = wdata_.bytes();
            if (width >= 8) wstrb_.read(&burst.strobes[burst.moved / 8]);
            else burst.strobes[burst.moved / 8] |= wstrb_.bit() << burst.moved % 8;
            burst.moved += width;
            const bool last = burst.moved == burst.data.size();
            check(wlast_.bit() == last, "AXI wlast does not match the burst's length");
            next_write_ = cycle + options_.beat_interval;
            if (last) filled_++;
            if (last && !dram_) burst.due = cycle + options_.latency;
        }
        if (b_held_ && bready_.bit()) b_held_ = false, filled_--, writes_.pop_front();
        if (!accept(aw_, wdata_.bytes(), writes_)) return;
        traffic.bytes_written += writes_.back().data.size(), traffic.write_bursts[aw_.len.get()]++;
    }

    Address ar_, aw_;
    Port rdata_, rresp_, rlast_, rvalid_, rready_;
    Port wdata_, wstrb_, wlast_, wvalid_, wready_, bresp_, bvalid_, bready_;
    uint8_t *bytes_;
    kiwicha_device_options options_;
    Stalls &stalls_;
    std::string &violation_;
    std::optional<Dram> dram_;
    std::deque<Burst> reads_, writes_;
    std::deque<uint64_t> words_due_; // when each word of the reads may be given
    size_t filled_ = 0; // writes whose data has all arrived
    uint64_t next_read_ = 0, next_write_ = 0;
    bool r_held_ = false, b_held_ = false, w_waiting_ = false;
};
