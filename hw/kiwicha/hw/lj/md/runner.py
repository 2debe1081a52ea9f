"""One pass, from the datapath's reset to an idle port."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import register
from .config import MdConfig

# Cycles for a pass's settings to reach every block, and for what it set going to reach the port or a flag.
_SETTLING = 8
# No pass that can go on is silent for longer than a lane takes to empty its queue.
_PATIENCE_BITS = 14


class PassRunner(wiring.Component):
    """Runs one pass from `start` until it is `done`.

    The datapath is `resting`, in reset, between passes. If it is `dirty`, the rest is long enough to `wipe`
    its sums. The pass goes from `begin` until it has `ended`, or a `fault` comes, or it is `stuck` since it
    has made no `progress`. Then `hold` stops the port, until that is `idle`.
    """

    start: Signal
    dirty: Signal
    ended: Signal
    fault: Signal
    progress: Signal
    idle: Signal
    resting: Signal
    wipe: Signal
    begin: Signal
    hold: Signal
    stuck: Signal
    done: Signal

    def __init__(self, config: MdConfig) -> None:
        # The pipelines have no reset, and run empty in this time too.
        self._wiping = max(2**config.row_bits, 128)
        super().__init__(
            {name: In(1) for name in ("start", "dirty", "ended", "fault", "progress", "idle")}
            | {name: Out(1) for name in ("resting", "wipe", "begin", "hold", "stuck", "done")}
        )

    def elaborate(self, platform: Any) -> Module:
        m, cycles = Module(), Signal(_PATIENCE_BITS + 2)
        settled, wiped = cycles[_SETTLING.bit_length() - 1], cycles[self._wiping.bit_length() - 1] & cycles[6]
        m.d.sync += [cycles.eq(cycles + 1), self.begin.eq(0), self.done.eq(0), self.stuck.eq(0)]

        def when(condition: Any, state: str, *pulses: Signal) -> None:
            with m.If(condition):
                m.d.sync += [cycles.eq(0), *(pulse.eq(1) for pulse in pulses)]
                m.next = state

        with m.FSM() as fsm:
            with m.State("idle"):
                when(self.start, "rest")
                when(self.start & self.dirty, "wipe")
            with m.State("wipe"):
                when(wiped, "rest")
            with m.State("rest"):
                when(settled, "wake")
            with m.State("wake"):
                when(cycles[2], "run", self.begin)
            with m.State("run"):
                when(self.progress | ~self.idle, "run")
                when(cycles[_PATIENCE_BITS], "run", self.stuck)
                when(self.ended | self.fault, "end")
            with m.State("end"):
                when(~self.idle, "end")
                when(self.idle & settled, "idle", self.done)
        awake = fsm.ongoing("wake") | fsm.ongoing("run") | fsm.ongoing("end")
        m.d.comb += self.resting.eq(~register(m, awake, "awake", reset=True))
        m.d.comb += self.hold.eq(~register(m, fsm.ongoing("run"), "running", reset=True))
        m.d.sync += self.wipe.eq(fsm.ongoing("wipe"))
        return m
