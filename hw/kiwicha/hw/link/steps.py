"""The queue of steps, which lets a board start one job after another with no word from the host."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..bus import AxiLite
from ..bus.bundle import Bundle
from ..pipeline import Queue, delay, ram, register
from .port import BytePort
from .protocol import STEP, STEP_NUMBER_BITS, STEP_WORDS, TIMEOUT_BITS, Action, Status

REGISTER_PATIENCE = 1024
"""Cycles that a core may take over one access."""
_LOOK_UP_CYCLES = 4


class Steps(wiring.Component):
    """Takes the steps that are written to `port`, and carries them out in order on `m_axil` and `irq`.

    A read of `port` gives their results, of which it keeps the last `STEP_WORDS`. From a step that fails
    until reset, `failure` has its status and all steps are dropped. `hung` is high for a cycle if that was an
    access which got no answer, and the core must then be reset.
    """

    port: Bundle
    m_axil: Bundle
    irq: Signal
    failure: Signal
    hung: Signal

    def __init__(self, *, address_bits: int) -> None:
        members = {"port": In(BytePort), "m_axil": Out(AxiLite(address_bits=address_bits)), "irq": In(1)}
        super().__init__(members | {"failure": Out(range(Status.REFUSED + 1)), "hung": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        m.submodules.queue = queue = Queue(32, depth=STEP_WORDS)
        gathered, writing = Signal(24, reset_less=True), port.valid & port.write
        m.d.comb += queue.i.payload.eq(Cat(gathered, port.write_data))
        m.d.comb += queue.i.valid.eq(writing & (port.index[:2] == 3))
        with m.If(writing & queue.i.ready):
            m.d.sync += gathered.eq(queue.i.payload[8:])

        done, result, finishes = Signal(STEP_NUMBER_BITS), Signal(32, reset_less=True), Signal()
        self._carry_out(m, queue.o, result, finishes)
        m.d.sync += done.eq(done + finishes)

        wanted = register(m, (port.address[:STEP_NUMBER_BITS] + port.index[2:])[:-1], "wanted")
        row = slice(STEP_WORDS.bit_length() - 1)
        kept = ram(m, STEP_WORDS, write=(finishes, done[row], result), read=wanted[row], name="results")
        is_done = delay(m, (wanted - done)[STEP_NUMBER_BITS - 1], _LOOK_UP_CYCLES - 1, "is_done")
        failed = delay(m, self.failure.any(), _LOOK_UP_CYCLES, "failed")
        asking = Signal(_LOOK_UP_CYCLES)
        m.d.sync += asking.eq(Cat(1, asking) & port.valid.replicate(_LOOK_UP_CYCLES))
        m.d.comb += port.read_data.eq(kept.word_select(port.index[:2], 8))
        with m.If(port.write):
            m.d.comb += port.ready.eq(queue.i.ready)
        with m.Else():
            m.d.comb += [port.ready.eq(asking[-1] & (is_done | failed)), port.refused.eq(~is_done)]
        return m

    def _carry_out(self, m: Module, words: Any, result: Signal, finishes: Signal) -> None:
        bus, step = self.m_axil, Signal(STEP, reset_less=True)
        m.d.comb += [bus.awaddr.eq(step.offset), bus.araddr.eq(step.offset), bus.wdata.eq(result)]
        m.d.comb += [bus.wstrb.eq(0b1111), bus.bready.eq(1), bus.rready.eq(1)]
        for valid, ready in (bus.awvalid, bus.awready), (bus.wvalid, bus.wready), (bus.arvalid, bus.arready):
            with m.If(ready):
                m.d.sync += valid.eq(0)
        # The top bit rises once the count has passed zero.
        left = Signal(TIMEOUT_BITS + 1, reset_less=True)
        m.d.sync += [left.eq(left - 1), self.hung.eq(0)]

        def fail(status: Status) -> None:
            m.d.sync += [self.failure.eq(status), bus.awvalid.eq(0), bus.wvalid.eq(0), bus.arvalid.eq(0)]
            m.next = "failed"

        with m.FSM():
            with m.State("fetch"):
                m.d.comb += words.ready.eq(1)
                m.d.sync += step.eq(words.payload)
                with m.If(words.valid):
                    m.next = "decode"
            with m.State("decode"):
                outside = step.offset[:2].any() | step.offset[len(bus.awaddr) :].any()
                m.d.sync += left.eq(REGISTER_PATIENCE)
                with m.If((step.action > Action.WAIT) | (step.action != Action.WAIT) & outside):
                    fail(Status.REFUSED)
                with m.Elif(step.action == Action.READ):
                    m.d.sync += bus.arvalid.eq(1)
                    m.next = "access"
                with m.Else():
                    m.next = "operand"
            with m.State("operand"):
                m.d.comb += words.ready.eq(1)
                m.d.sync += result.eq(words.payload)
                with m.If(words.valid):
                    m.next = "begin"
            with m.State("begin"):
                with m.If(step.action == Action.WAIT):
                    m.d.sync += left.eq(Cat(result, step.offset))
                    m.next = "wait"
                with m.Else():
                    m.d.sync += [left.eq(REGISTER_PATIENCE), bus.awvalid.eq(1), bus.wvalid.eq(1)]
                    m.next = "access"
            with m.State("access"):
                with m.If(bus.bvalid & bus.bresp[1] | bus.rvalid & bus.rresp[1]):
                    fail(Status.REFUSED)
                with m.Elif(bus.rvalid):
                    m.d.sync += result.eq(bus.rdata)
                    m.next = "finish"
                with m.Elif(bus.bvalid & step.more.any()):
                    m.d.sync += step.more.eq(step.more - 1)
                    m.next = "operand"
                with m.Elif(bus.bvalid):
                    m.next = "finish"
                with m.Elif(left[-1]):
                    m.d.sync += self.hung.eq(1)
                    fail(Status.STALLED)
            with m.State("wait"):
                with m.If(self.irq):
                    m.next = "finish"
                with m.Elif(left[-1]):
                    fail(Status.STALLED)
            with m.State("finish"):
                m.d.comb += finishes.eq(1)
                m.next = "fetch"
            with m.State("failed"):
                m.d.comb += words.ready.eq(1)
