"""The strongest line of a sliding window, from a Fourier transform that is updated at each sample."""

from functools import cache

import numpy as np
from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2
from numpy.typing import NDArray

from ..arith.cordic import ANGLE_BITS, GAIN, Polar
from ..pipeline import adder_tree, delay, register, tree_latency
from .detector import POWER_BITS

TWIDDLE_FRACTION = 16
COMPARE_FRACTION = 2  # of a count, in the magnitudes that are compared
POLAR_FRACTION = 8  # of a count, in the vector that is measured
SCALE_FRACTION = 11
AMPLITUDE_SCALE = round(2 / GAIN * 2**SCALE_FRACTION)


@cache
def twiddles(window: int) -> NDArray[np.int64]:
    """The real and imaginary parts of `exp(-2j pi n / window)`, in two rows."""
    angle = 2 * np.pi * np.arange(window) / window
    return np.rint(np.stack([np.cos(angle), -np.sin(angle)]) * 2**TWIDDLE_FRACTION).astype(np.int64)


class Spectrum(wiring.Component):
    """Add `change * twiddle[bin * position]` to bins 1 to `window/2 - 1`, one a cycle; find the largest.

    `change` is the new sample less the one that leaves. The sums are exact integers, so they never
    drift; `fresh` starts them from zero. The inputs hold from `start` until the outputs settle,
    `latency` cycles later. `phase` is the line's at the new sample. Ties go to the lowest bin.
    Uses four multipliers.
    """

    start: Signal
    fresh: Signal
    change: Signal
    position: Signal
    bin: Signal
    amplitude: Signal
    phase: Signal

    def __init__(self, *, window: int) -> None:
        self._window = window
        super().__init__(
            {
                "start": In(1),
                "fresh": In(1),
                "change": In(signed(POWER_BITS + 1)),
                "position": In(range(window)),
                "bin": Out(range(window // 2)),
                "amplitude": Out(POWER_BITS + POLAR_FRACTION + SCALE_FRACTION),
                "phase": Out(signed(ANGLE_BITS)),
            }
        )

    @staticmethod
    def latency(window: int) -> int:
        return window // 2 + 7 + Polar.latency + tree_latency(AMPLITUDE_SCALE.bit_count())

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = exact_log2(self._window)

        # The bin counts up until it wraps to 0, which means idle.
        bin_, turn = Signal(bits - 1), Signal(bits, reset_less=True)
        m.d.sync += [
            bin_.eq(bin_ + (self.start | bin_.any())),
            turn.eq(Mux(self.start, 0, turn) + self.position),
        ]

        layout = data.ArrayLayout(signed(TWIDDLE_FRACTION + 2), 2)
        m.submodules.table = table = memory.Memory(
            shape=layout, depth=1 << bits, init=twiddles(1 << bits).T.tolist()
        )
        lookup = table.read_port()
        twiddle = Signal(layout, reset_less=True)
        m.d.comb += lookup.addr.eq(turn)
        m.d.sync += twiddle.eq(lookup.data)
        change = register(m, self.change)

        sum_bits = POWER_BITS + TWIDDLE_FRACTION + bits
        bin_at_sum = delay(m, bin_, 4, reset=True)
        sums, squares = [], []
        for part, name in enumerate(["real", "imaginary"]):
            ram = memory.Memory(
                shape=signed(sum_bits), depth=1 << len(bin_), init=[], attrs={"no_rw_check": "1"}
            )
            m.submodules[name] = ram
            read, write = ram.read_port(), ram.write_port()
            total = Signal(signed(sum_bits), name=f"{name}_sum", reset_less=True)
            m.d.comb += read.addr.eq(register(m, bin_))
            m.d.sync += total.eq(
                register(m, Mux(self.fresh, 0, read.data)) + register(m, change * twiddle[part])
            )
            m.d.comb += [write.addr.eq(bin_at_sum), write.data.eq(total), write.en.eq(bin_at_sum.any())]
            coarse = total[-(POWER_BITS + COMPARE_FRACTION) :].as_signed()
            squares.append(register(m, coarse * coarse).as_unsigned())
            sums.append(total[-(POWER_BITS + POLAR_FRACTION) :].as_signed())
        energy = register(m, squares[0] + squares[1])

        best = Signal.like(energy, reset_less=True)
        better = Signal()
        beats = (best - energy)[-1] & delay(m, bin_at_sum.any(), 2, reset=True)
        takes = beats | delay(m, bin_at_sum == 1, 2, reset=True)
        m.d.sync += [best.eq(Mux(takes, energy, best)), better.eq(takes)]

        m.submodules.polar = polar = Polar(bits=POWER_BITS + POLAR_FRACTION)
        line = Cat(polar.x, polar.y, polar.turn[-bits:], self.bin)
        candidate = Cat(delay(m, Cat(sums), 3), delay(m, turn, 7), delay(m, bin_at_sum, 3))
        strongest = Signal(len(line), reset_less=True)
        with m.If(better):
            m.d.sync += strongest.eq(candidate)
        m.d.comb += line.eq(strongest)

        ones = [n for n in range(AMPLITUDE_SCALE.bit_length()) if AMPLITUDE_SCALE >> n & 1]
        m.d.comb += self.amplitude.eq(adder_tree(m, [polar.length.shift_left(n) for n in ones]))
        m.d.comb += self.phase.eq(polar.angle)
        return m
