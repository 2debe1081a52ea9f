"""Deal the words that come from memory, and the results that stay on chip, to the buffers."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import flow, named, register
from .datapath import fill_layout
from .isa import CONSTANTS, INPUTS, Isa, Target


class Distributor(wiring.Component):
    """Send each word of `loaded` to its buffer, and each of `results` to the stream buffer.

    The stream buffer has one write port and results cannot wait, so a loaded word for it waits for
    a cycle without one. `run_ended` marks each run's last word, and `constant_loaded` and
    `input_loaded` that of each load of their kind.
    """

    latency = 1
    loaded: stream.Interface
    results: stream.Interface
    fill: list[stream.Interface]
    run_ended: Signal
    constant_loaded: Signal
    input_loaded: Signal

    def __init__(self, isa: Isa, loaded: Any) -> None:
        self._fill = fill = fill_layout(isa)
        members = {"loaded": In(stream.Signature(loaded)), "results": In(flow(fill))}
        members |= {"fill": Out(flow(fill)).array(len(Target))}
        super().__init__(
            members | {name: Out(1) for name in ("run_ended", "constant_loaded", "input_loaded")}
        )

    def elaborate(self, platform: Any) -> Module:
        m, word, results = Module(), self.loaded.payload, self.results
        place, ends_load = word.meta.meta, named(m, word.last & word.meta.last, "ends_load")
        m.d.comb += self.loaded.ready.eq(~(results.valid & (place.target == Target.STREAM)))
        moves = named(m, self.loaded.valid & self.loaded.ready, "moves")

        # Fetches come between the runs of a load, and leave its place alone.
        fresh, following = Signal(init=1), Signal.like(place.address, reset_less=True)
        addressed = Signal(self._fill)
        m.d.comb += [addressed.word.eq(word.data), addressed.address.eq(Mux(fresh, place.address, following))]
        with m.If(moves & (place.target != Target.FETCH)):
            m.d.sync += [fresh.eq(ends_load), following.eq(addressed.address + 1)]

        arrived = register(m, addressed, "arrived")
        for target in Target:
            m.d.sync += self.fill[target].valid.eq(self.loaded.valid & (place.target == target))
            m.d.comb += self.fill[target].payload.eq(arrived)
        activations, merged = self.fill[Target.STREAM], Signal(self._fill, reset_less=True)
        m.d.sync += merged.eq(addressed)
        with m.If(results.valid):
            m.d.sync += [activations.valid.eq(1), merged.eq(results.payload)]
        m.d.comb += activations.payload.eq(merged)

        m.d.sync += self.run_ended.eq(moves & word.last)
        for done, targets in ((self.constant_loaded, CONSTANTS), (self.input_loaded, INPUTS)):
            m.d.sync += done.eq(moves & ends_load & Cat(place.target == each for each in targets).any())
        return m
