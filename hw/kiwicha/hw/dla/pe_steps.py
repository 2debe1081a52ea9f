"""The front of the PE array, which all PEs share. All its state that needs a reset is here."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from ..pipeline import delay, named
from . import minimal_filtering as minimal
from . import pe


class Steps:
    """The steps of a `PEArray`'s input `i`, as the PEs take them."""

    def __init__(self, m: Module, i: Any) -> None:
        self._m, step = m, i.payload
        self.vector, self.meta = named(m, step.vector.as_value(), "vector"), step.meta
        self._valid, self._ends = i.valid, step.flush_accumulator
        self._emit, self._keep_maximum, self._padding = step.emit, step.keep_maximum, step.padding
        self._depthwise, self.second = step.depthwise, 0
        self.settles = i.valid
        """After this step the accumulators hold whole sums."""

    @property
    def emits(self) -> Signal:
        """The PEs' results are to leave."""
        return named(self._m, self._valid & self._ends & self._emit | self.second, "emit")

    def in_step(self, m: Module, value: Any) -> Any:
        """A `value` that came with a step, in the cycle in which the PEs take that step."""
        return value

    def control(self, *, depthwise: bool) -> Any:
        """The step's `pe.CONTROL`, for an array with the `depthwise` mode or without."""
        m, control = self._m, Signal(pe.CONTROL)
        first, keeping = Signal(init=1), Signal()
        flush = self._valid & self._ends
        counts = named(m, flush & Mux(self._keep_maximum, ~self._padding, self._emit), "counts")
        with m.If(self._valid):
            m.d.sync += first.eq(self._ends)
        with m.If(flush):
            m.d.sync += keeping.eq((keeping | counts) & ~self._emit)
        m.d.comb += [
            control.valid.eq(self._valid),
            control.depthwise.eq(self._depthwise if depthwise else 0),
            control.first.eq(first),
            control.replaces.eq(counts & ~(self._keep_maximum & keeping) | self.second),
            control.competes.eq(counts),
        ]
        return control


class PairedSteps(Steps):
    """With minimal filtering: paired steps go through its transform, and plain ones pass it by.

    The `second` sums of a window follow the first by `words` cycles.
    """

    def __init__(self, m: Module, i: Any, words: int) -> None:
        super().__init__(m, i)
        step, plain = i.payload, named(m, i.valid & ~i.p.paired, "plain")
        fours = minimal.Fours(m, i.valid & step.paired)
        self._paired = paired = fours.valid

        values = [named(m, value, f"value_{lane}") for lane, value in enumerate(step.vector)]
        choices = zip(fours.transform(values), values, strict=True)
        self.vector = named(m, Cat(Mux(paired, *choice) for choice in choices), "values")
        self.meta = self.in_step(m, Value.cast(step.meta))

        ends = named(m, fours.last & delay(m, step.flush_accumulator, minimal.LAG, "flush"), "pair_ends")
        self._valid, self._ends = plain | paired, plain & step.flush_accumulator | ends
        self._emit, self._keep_maximum = paired | step.emit, ~paired & step.keep_maximum
        self._depthwise, self.settles = ~paired & step.depthwise, plain | fours.last
        self.second = delay(m, ends, words, "first_leaves", reset=True)
        self.pairing = fours.pairing(self.second)

    def in_step(self, m: Module, value: Any) -> Any:
        return named(m, Mux(self._paired, delay(m, value, minimal.LAG, "lagging"), value), "in_step")
