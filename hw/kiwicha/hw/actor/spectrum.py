"""The strongest line of a sliding window, from a Fourier transform that is updated at each sample."""

from functools import cache

import numpy as np
from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2
from numpy.typing import NDArray

from ..arith.cordic import ANGLE_BITS, GAIN, Polar
from ..pipeline import READ_LATENCY, Stages, ram, register, rom
from ..pipeline.staged import Staged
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


class Spectrum(Staged):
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

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        bits = exact_log2(self._window)

        # The bin counts up until it wraps to 0, which means idle. What follows is timed for the last bin.
        counter, angle = Signal(bits - 1), Signal(bits, reset_less=True)
        m.d.sync += counter.eq(counter + (self.start | counter.any()))
        m.d.sync += angle.eq(Mux(self.start, 0, angle) + self.position)
        s.advance(self._window // 2 - 1)
        bin_, turn = s.wire(counter, name="index", reset=True), s.wire(angle, name="turn")

        layout = data.ArrayLayout(signed(TWIDDLE_FRACTION + 2), 2)
        twiddle = rom(m, layout, twiddles(1 << bits).T.tolist(), read=turn.now, name="twiddles")
        s.advance(READ_LATENCY)

        parts, change = ("real", "imaginary"), register(m, self.change, "held_change")
        stored = [
            Signal(signed(POWER_BITS + TWIDDLE_FRACTION + bits), name=f"{part}_stored") for part in parts
        ]
        before = [
            s.register(Mux(self.fresh, 0, stored[n]), name=f"{part}_before") for n, part in enumerate(parts)
        ]
        terms = [s.register(change * twiddle[n], name=f"{part}_term") for n, part in enumerate(parts)]
        s.advance()

        sums = [
            s.register(before[n].now + terms[n].now, stored[n].shape(), name=f"{part}_sum")
            for n, part in enumerate(parts)
        ]
        s.advance()

        active, first = (
            s.wire(bin_.now.any(), name="active", reset=True),
            s.wire(bin_.now == 1, name="first", reset=True),
        )
        squares, vector = [], []
        for n, part in enumerate(parts):
            write = active.now, bin_.now, sums[n].now
            m.d.comb += stored[n].eq(ram(m, self._window // 2, write=write, read=counter, name=part))
            coarse = sums[n].now[-(POWER_BITS + COMPARE_FRACTION) :].as_signed()
            squares.append(s.register((coarse * coarse).as_unsigned(), name=f"{part}_square"))
            vector.append(s.wire(sums[n].now[-(POWER_BITS + POLAR_FRACTION) :], name=f"{part}_part"))
        energy = s.total(squares, "energy").now

        best = Signal(len(energy), reset_less=True)
        better = s.wire((best - energy)[-1] & active.now | first.now, name="better", reset=True)
        m.d.sync += best.eq(Mux(better.now, energy, best))
        s.advance()

        m.submodules.polar = polar = Polar(bits=POWER_BITS + POLAR_FRACTION)
        line = Cat(polar.x, polar.y, polar.turn[-bits:], self.bin)
        strongest = Signal(len(line), reset_less=True)
        with m.If(better.now):
            m.d.sync += strongest.eq(Cat(*(part.now for part in vector), turn.now, bin_.now))
        m.d.comb += line.eq(strongest)
        s.advance(1 + polar.latency)

        ones = [n for n in range(AMPLITUDE_SCALE.bit_length()) if AMPLITUDE_SCALE >> n & 1]
        lengths = [s.wire(polar.length.shift_left(n), name=f"length{n}") for n in ones]
        m.d.comb += [self.amplitude.eq(s.total(lengths, "scaled").now), self.phase.eq(polar.angle)]
        return {"o": s.cycle}
