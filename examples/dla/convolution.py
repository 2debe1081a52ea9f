"""A streaming convolution from the accelerator's public blocks, with no sequencer and no memory port.

    python convolution.py [FOLDER]      writes convolution.v

It runs a bank of filters over a stream of samples, as the first layer of a 1-D CNN does.
`test_convolution.py` is its test bench.
"""

import sys

import numpy as np
from amaranth import Module, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.dla import FilterBuffers, PEArray, StreamBuffer, winograd_offset
from kiwicha.hw.pipeline import Stages, flow
from kiwicha.sw.dla.blocks import pack_words
from kiwicha.sw.flow import write_verilog

FILTERS, TAPS, VECTOR_SIZE = 4, 16, 4
STEPS = TAPS // VECTOR_SIZE
WORD_BITS, SUM_BITS = 32, 32
SUMS = data.ArrayLayout(signed(SUM_BITS), FILTERS)


def prepare(weights: np.ndarray, bias: np.ndarray) -> tuple[list[int], list[int]]:
    """The words to `load` for 8-bit `weights[filter][tap]`, and the value for the port `bias`."""
    by_step = weights.reshape(FILTERS, STEPS, VECTOR_SIZE).swapaxes(0, 1)
    return pack_words(by_step, bits=8, word_bits=WORD_BITS), (bias - winograd_offset(weights)).tolist()


class Convolution(wiring.Component):
    """`o[n][f] = bias[f] + sum(weights[f][t] * i[n + t] for t in range(TAPS))`.

    Takes a sample in every `STEPS` cycles, and makes 16 products a cycle on 10 multipliers.
    """

    def __init__(self) -> None:
        shape = {"pes": FILTERS, "vector_size": VECTOR_SIZE}
        self.samples = StreamBuffer(vector_size=VECTOR_SIZE, values=2 * TAPS, lanes=1, meta=1)
        self.filters = FilterBuffers(**shape, vectors=STEPS, word_bits=WORD_BITS)
        self.array = PEArray(**shape, sum_bits=SUM_BITS, winograd=True)
        inputs = {"load": In(flow(self.filters.fill.payload.shape())), "bias": In(SUMS)}
        super().__init__(inputs | {"i": In(stream.Signature(signed(16))), "o": Out(flow(SUMS))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.samples = samples = self.samples
        m.submodules.filters = filters = self.filters
        m.submodules.array = array = self.array
        wiring.connect(m, wiring.flipped(self.load), filters.fill)

        # Samples go round the stream buffer. Once there are enough, each one starts a window of steps.
        head, enough = Signal(range(samples.values)), Signal()
        step, stepping = Signal(range(STEPS)), Signal()
        last, taken = step == STEPS - 1, self.i.valid & self.i.ready
        m.d.comb += self.i.ready.eq(~stepping | last)
        m.d.comb += [samples.fill.valid.eq(taken), samples.fill.p.address.eq(head)]
        m.d.comb += samples.fill.p.word.eq(self.i.payload)
        with m.If(stepping):
            m.d.sync += [step.eq(step + 1), stepping.eq(~last)]
        with m.If(taken):
            m.d.sync += head.eq(head + 1)
            with m.If(enough | (head == TAPS - 1)):
                m.d.sync += [enough.eq(1), stepping.eq(1)]

        # A step reads a vector, and its weights as much later as that takes less time.
        m.d.comb += [samples.i.valid.eq(stepping), samples.i.p.mask.eq(-1), samples.i.p.meta.eq(last)]
        m.d.comb += samples.i.p.address.eq(head - TAPS + step * VECTOR_SIZE)
        stages = Stages()
        address = stages.wire(step)
        stages.advance(samples.latency - filters.latency)
        m.d.comb += filters.i.p.address.eq(address.now)

        m.d.comb += [array.i.valid.eq(samples.o.valid), array.i.p.vector.eq(samples.o.p.vector)]
        m.d.comb += array.i.p.weights.eq(filters.o.p.weights)
        m.d.comb += [array.i.p.flush_accumulator.eq(samples.o.p.meta), array.i.p.emit.eq(1)]

        m.d.sync += self.o.valid.eq(array.o.valid)
        m.d.sync += [self.o.payload[n].eq(array.o.p.sums[n] + self.bias[n]) for n in range(FILTERS)]
        return stages.module(m)


if __name__ == "__main__":
    print("Wrote", write_verilog(Convolution(), *sys.argv[1:2], name="convolution"))
