"""Back-pressure for a pipeline that never stalls."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .streams import Queue, Skid

# Cycles from a result's entry into the queue until its place can be promised again, with some to spare.
_TURNAROUND = 6


class Elastic(wiring.Component):
    """Wrap a component with `i`, `o` and `latency`, such as a `Formula`, so that `o` may stall.

    An operand is accepted only when a queue has a place for its result, so no enable crosses the pipeline.
    One transfer a cycle, and three more cycles of latency.
    """

    latency: int
    """Cycles from `i` to `o`, while `o` is ready."""
    i: stream.Interface
    """The operands of `pipeline`."""
    o: stream.Interface
    """Its results."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        self.latency = pipeline.latency + 3
        operands, results = (stream.Signature(port.payload.shape()) for port in (pipeline.i, pipeline.o))
        super().__init__({"i": In(operands), "o": Out(results)})

    def elaborate(self, platform: Any) -> Module:
        m, shape = Module(), self._pipeline.o.payload.shape()
        depth = 2 ** (self._pipeline.latency + _TURNAROUND).bit_length()
        m.submodules.pipeline = pipeline = self._pipeline
        m.submodules.queue = queue = Queue(shape, depth=depth)
        m.submodules.skid = skid = Skid(shape)

        m.d.comb += [pipeline.i.payload.eq(self.i.payload), pipeline.i.valid.eq(self.i.valid & self.i.ready)]
        m.d.comb += [queue.i.payload.eq(pipeline.o.payload), queue.i.valid.eq(pipeline.o.valid)]
        wiring.connect(m, queue.o, skid.i)
        wiring.connect(m, skid.o, wiring.flipped(self.o))

        promised = Signal(range(depth + 1))
        m.d.sync += promised.eq(promised + pipeline.i.valid - (queue.o.valid & queue.o.ready))
        m.d.comb += self.i.ready.eq(~promised[-1])
        return m
