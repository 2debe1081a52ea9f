"""From an action to the RF modulation: exploration noise, limits and the waveform."""

from functools import cache

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from ..arith.serial import SerialMultiplier
from ..pipeline import adder_tree, delay, register
from .layout import WORD_BITS

MODULATION_BITS = 16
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


class Noise(wiring.Component):
    """Two nearly Gaussian values, `scale * (sum of four bytes - NOISE_MEAN)`, from a xorshift64 generator.

    They settle `latency` cycles after `draw`. `reseed` wins over a `draw` in the same cycle.
    """

    latency = 15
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

    def elaborate(self, platform: object) -> Module:
        m = Module()
        state = Signal(64, init=SEED_PADDING << 32)
        first, second = Signal(64), Signal(64)
        m.d.comb += [first.eq(state ^ (state << 13)), second.eq(first ^ (first >> 7))]
        with m.If(self.reseed):
            m.d.sync += state.eq(Cat(self.seed, Const(SEED_PADDING, 32)))
        with m.Elif(self.draw):
            m.d.sync += state.eq(second ^ (second << 17))

        for n in range(2):
            total = adder_tree(m, [state.word_select(4 * n + k, 8) for k in range(4)])
            m.submodules[f"scale{n}"] = product = SerialMultiplier(a_bits=NOISE_SCALE_BITS + 1, b_bits=10)
            m.d.comb += [product.a.eq(self.scales[n]), product.b.eq(register(m, total - NOISE_MEAN))]
            m.d.comb += [product.start.eq(delay(m, self.draw, 4, reset=True)), self.o[n].eq(product.product)]
        return m


def _clip(m: Module, value: Value, low: Value, high: Value) -> Value:
    """Clip in two cycles. The limits travel with the comparisons, so a change lets nothing slip by."""
    below, above = register(m, (value - low)[-1]), register(m, (high - value)[-1])
    clipped = Mux(above, register(m, high), Mux(below, register(m, low), register(m, value)))
    return register(m, clipped[: len(high)].as_signed())


class Modulator(wiring.Component):
    """`o = amplitude * sin(phase)`, or with `raw` the amplitude itself, `latency` cycles after an action.

    The amplitude is the top half of the first action and the frequency the second, with the noise added and
    then clipped; `applied` shows them. Each `turn` adds the frequency to the phase. A cycle without `run`
    zeroes the output and the phase until the next action. No setting lifts `|o|` above `max_amplitude`.
    Uses one multiplier.
    """

    latency = 5
    i: stream.Interface
    noise: data.View
    run: Signal
    raw: Signal
    turn: Signal
    settings: data.View
    applied: data.View
    phase: Signal
    o: Signal

    def __init__(self, *, max_amplitude: int) -> None:
        self._max_amplitude = max_amplitude
        super().__init__(
            {
                "i": In(stream.Signature(ACTION, always_ready=True)),
                "noise": In(NOISE),
                "run": In(1),
                "raw": In(1),
                "turn": In(1),
                "settings": In(MODULATOR_SETTINGS),
                "applied": Out(ACTION),
                "phase": Out(WORD_BITS),
                "o": Out(signed(MODULATION_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings, fraction = self.settings, MODULATION_BITS - 1

        # reached[n] says that stage n holds an action made since `run` rose.
        reached = Signal(self.latency - 1)
        m.d.sync += reached.eq(Mux(self.run, Cat(self.i.valid | reached[0], reached), 0))
        wanted = Signal(data.ArrayLayout(signed(NOISE_BITS + 1), 2), reset_less=True)
        with m.If(self.i.valid):
            m.d.sync += [wanted[n].eq(self.i.payload[n] + self.noise[n]) for n in range(2)]

        limit = Signal(signed(MODULATION_BITS), reset_less=True)
        m.d.sync += limit.eq(
            Mux(settings.amplitude_limit > self._max_amplitude, self._max_amplitude, settings.amplitude_limit)
        )
        amplitude = _clip(m, wanted[0].shift_right(MODULATION_BITS), register(m, -limit), register(m, limit))
        frequency = _clip(m, wanted[1], settings.frequency_low, settings.frequency_high)
        m.d.comb += [self.applied[0].eq(amplitude.shift_left(MODULATION_BITS)), self.applied[1].eq(frequency)]

        with m.If(~reached[2]):
            m.d.sync += self.phase.eq(0)
        with m.Elif(self.turn):
            m.d.sync += self.phase.eq(self.phase + frequency)
        table = memory.Memory(
            shape=signed(MODULATION_BITS + 1), depth=1 << SINE_BITS, init=sine_table().tolist()
        )
        m.submodules.sine = table
        lookup = table.read_port()
        m.d.comb += lookup.addr.eq(self.phase[-SINE_BITS:])
        carrier = register(m, Mux(self.raw, 1 << fraction, register(m, lookup.data)))

        product = register(m, amplitude * carrier)
        m.d.sync += self.o.eq(Mux(self.run & reached[3], (product[fraction - 1 :].as_signed() + 1) >> 1, 0))
        return m
