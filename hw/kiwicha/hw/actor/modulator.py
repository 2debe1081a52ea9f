"""From an action to the RF modulation: exploration noise, limits and the waveform."""

from functools import cache

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from ..arith.serial import SerialMultiplier
from ..parameters import require_whole
from ..pipeline import Stages, Timed, flow, less, register, rom, round_half_up
from ..pipeline.staged import Staged
from .layout import WORD_BITS

MODULATION_BITS = 16
MAX_AMPLITUDE = (1 << MODULATION_BITS - 1) - 1
SINE_BITS = 10  # of the phase
NOISE_SCALE_BITS = 24
NOISE_BITS = NOISE_SCALE_BITS + 11
NOISE_MEAN = 2 * 255  # of the sum of four random bytes
NOISE_DEVIATION = ((256**2 - 1) / 3) ** 0.5
SEED_PADDING = 0x9E3779B9  # keeps the generator's state from being zero

ACTION = data.ArrayLayout(signed(WORD_BITS), 2)
NOISE = data.ArrayLayout(signed(NOISE_BITS), 2)
MODULATOR_SETTINGS = data.StructLayout(
    {
        "amplitude_limit": MODULATION_BITS - 1,
        "frequency_low": signed(WORD_BITS),
        "frequency_high": signed(WORD_BITS),
    }
)


@cache
def sine_table() -> NDArray[np.int64]:
    angle = 2 * np.pi * np.arange(1 << SINE_BITS) / (1 << SINE_BITS)
    return np.rint(np.sin(angle) * 2 ** (MODULATION_BITS - 1)).astype(np.int64)


class Noise(Staged):
    """Two nearly Gaussian values, `scale * (sum of four bytes - NOISE_MEAN)`, from a xorshift64 generator.

    They settle `latency` cycles after `draw`. `reseed` wins over a `draw` in the same cycle.
    """

    seed: Signal
    reseed: Signal
    draw: Signal
    scales: data.View
    o: data.View

    def __init__(self) -> None:
        scales = data.ArrayLayout(NOISE_SCALE_BITS, 2)
        super().__init__(
            {"seed": In(32), "reseed": In(1), "draw": In(1), "scales": In(scales), "o": Out(NOISE)}
        )

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        state = Signal(64, init=SEED_PADDING << 32)
        first, second = Signal(64), Signal(64)
        m.d.comb += [first.eq(state ^ (state << 13)), second.eq(first ^ (first >> 7))]
        with m.If(self.reseed):
            m.d.sync += state.eq(Cat(self.seed, Const(SEED_PADDING, 32)))
        with m.Elif(self.draw):
            m.d.sync += state.eq(second ^ (second << 17))
        drawn = s.wire(self.draw, name="drawn", reset=True)
        s.advance()

        octets = [s.wire(state.word_select(n, 8), name=f"octet{n}") for n in range(8)]
        totals = [s.total(octets[4 * n : 4 * n + 4], f"total{n}") for n in range(2)]
        centred = [s.register(total.now - NOISE_MEAN, name="centred") for total in totals]
        s.advance()

        products = [SerialMultiplier(a_bits=NOISE_SCALE_BITS + 1, b_bits=10) for _ in centred]
        for n, product in enumerate(products):
            m.submodules[f"scale{n}"] = product
            m.d.comb += [product.a.eq(self.scales[n]), product.b.eq(centred[n].now)]
            m.d.comb += [product.start.eq(drawn.now), self.o[n].eq(product.product)]
        return {"o": s.cycle + products[0].latency}


def _clip(s: Stages, value: Value, low: Value, high: Value, name: str) -> Timed:
    """The limits travel with the comparisons, so a change of them lets nothing slip by."""
    wanted = s.wire(value, name=f"{name}_wanted")
    lowest, highest = s.wire(low, name=f"{name}_lowest"), s.wire(high, name=f"{name}_highest")
    below = s.register((value - low)[-1], name=f"{name}_below")
    above = s.register((high - value)[-1], name=f"{name}_above")
    s.advance()
    within = Mux(above.now, highest.now, Mux(below.now, lowest.now, wanted.now))
    clipped = s.register(within, signed(len(high)), name=name)
    s.advance()
    return clipped


class Modulator(Staged):
    """`o = amplitude * sin(phase)`, or with `direct` the amplitude, `latency` cycles after an action.

    The amplitude is the top half of the first action and the frequency the second, with the noise added and
    then clipped; `applied` shows them. Each `turn` adds the frequency to the phase. A cycle without `run`
    zeroes the output and the phase until the next action, and `acting` is low meanwhile. No setting lifts
    `|o|` above `max_amplitude`. `o` is always valid. Never stalls. Uses one multiplier.
    """

    i: stream.Interface
    """Actions: two signed words of 32 bits."""
    noise: data.View
    """Added to each of the two. Leave it at zero for none."""
    run: Signal
    direct: Signal
    turn: Signal
    settings: data.View
    """`amplitude_limit`, `frequency_low` and `frequency_high`, as in the loop's registers."""
    applied: data.View
    acting: Signal
    phase: Signal
    """Of the waveform; 2**32 is a whole cycle."""
    o: stream.Interface

    def __init__(self, *, max_amplitude: int = MAX_AMPLITUDE) -> None:
        require_whole("max_amplitude", max_amplitude, 0, MAX_AMPLITUDE)
        self._max_amplitude = max_amplitude
        super().__init__(
            {
                "i": In(flow(ACTION)),
                "noise": In(NOISE),
                "run": In(1),
                "direct": In(1),
                "turn": In(1),
                "settings": In(MODULATOR_SETTINGS),
                "applied": Out(ACTION),
                "acting": Out(1),
                "phase": Out(WORD_BITS),
                "o": Out(stream.Signature(signed(MODULATION_BITS), always_valid=True, always_ready=True)),
            }
        )

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        settings, fraction = self.settings, MODULATION_BITS - 1

        wanted = Signal(data.ArrayLayout(signed(NOISE_BITS + 1), 2), reset_less=True)
        with m.If(self.i.valid):
            m.d.sync += [wanted[n].eq(self.i.payload[n] + self.noise[n]) for n in range(2)]
        s.advance()

        limit = Signal(signed(MODULATION_BITS), reset_less=True)
        m.d.sync += limit.eq(
            Mux(
                less(self._max_amplitude, settings.amplitude_limit),
                self._max_amplitude,
                settings.amplitude_limit,
            )
        )
        floor, ceiling = register(m, -limit, "floor"), register(m, limit, "ceiling")
        amplitude, frequency = s.side_by_side(
            lambda: _clip(s, wanted[0].shift_right(MODULATION_BITS), floor, ceiling, "amplitude"),
            lambda: _clip(s, wanted[1], settings.frequency_low, settings.frequency_high, "frequency"),
        )
        m.d.comb += self.applied[0].eq(amplitude.now.shift_left(MODULATION_BITS))
        m.d.comb += self.applied[1].eq(frequency.now)

        with m.If(~self.acting):
            m.d.sync += self.phase.eq(0)
        with m.Elif(self.turn):
            m.d.sync += self.phase.eq(self.phase + frequency.now)
        angle = self.phase[-SINE_BITS:]
        sine = rom(m, signed(MODULATION_BITS + 1), sine_table().tolist(), read=angle, name="sine")
        carrier = register(m, Mux(self.direct, 1 << fraction, sine), "carrier")
        product = s.register(amplitude.now * carrier, name="product")
        s.advance()

        # reached[n] says that cycle n + 1 holds an action made since `run` rose.
        reached = Signal(s.cycle)
        m.d.sync += reached.eq(Mux(self.run, Cat(self.i.valid | reached[0], reached), 0))
        m.d.comb += self.acting.eq(reached[amplitude.cycle - 1])
        m.d.sync += self.o.payload.eq(Mux(self.run & reached[-1], round_half_up(product.now, fraction), 0))
        s.advance()
        return {"o": s.cycle}
