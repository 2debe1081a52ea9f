"""The state and the reward, from a sliding window of power values."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arith.cordic import ANGLE_BITS
from ..arith.serial import SerialMultiplier, SerialRoot
from ..pipeline import delay, register, saturate
from .detector import POWER_BITS
from .layout import WORD_BITS
from .spectrum import POLAR_FRACTION, SCALE_FRACTION, Spectrum

FEATURES = ("mean", "deviation", "slope", "frequency", "amplitude", "phase", "relative_phase", "margin")
STATE_FRACTION = 14  # of every state value, the threshold and the reward
PHASE_BITS = STATE_FRACTION + 1  # phases are in half turns
WEIGHT_BITS = 24
WEIGHT_FRACTION = 16

FEATURE_SETTINGS = data.StructLayout(
    {"threshold": WORD_BITS - 1, "mean_weight": signed(WEIGHT_BITS), "deviation_weight": signed(WEIGHT_BITS)}
)


def slope_scale(window: int) -> tuple[int, int]:
    """The factor and shift that turn the weighted sum into the fitted line's rise over the window."""
    shift = 2 * exact_log2(window) + 2
    return round(6 * 2 ** (STATE_FRACTION + shift) / (window**2 - 1)), shift


class Moments(wiring.Component):
    """Mean, standard deviation and least-squares slope of the window, from exact running sums.

    With `S` the sum, `V = N sum(x**2) - S**2` and `T = sum((2i - N + 1) x[i])`, one factor
    `F = N (new + old) - S - S'` updates both: `V += (new - old) F` and `T += F`. The inputs hold
    from `start` until the outputs settle, `latency` cycles later. Uses no multiplier.
    """

    start: Signal
    fresh: Signal
    new: Signal
    old: Signal
    mean: Signal
    deviation: Signal
    slope: Signal

    def __init__(self, *, window: int) -> None:
        self._window = window
        inputs = {
            "start": In(1),
            "fresh": In(1),
            "new": In(signed(POWER_BITS)),
            "old": In(signed(POWER_BITS)),
        }
        super().__init__(inputs | {name: Out(signed(WORD_BITS)) for name in FEATURES[:3]})

    @staticmethod
    def latency(window: int) -> int:
        """The factor, the serial product and the serial root."""
        return 4 + (POWER_BITS + 2) + (POWER_BITS + exact_log2(window))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = exact_log2(self._window)
        total = Signal(signed(POWER_BITS + bits), reset_less=True)
        spread = Signal(2 * (POWER_BITS + bits - 1), reset_less=True)
        tilt = Signal(signed(POWER_BITS + 2 * bits), reset_less=True)
        after = [delay(m, self.start, cycles, reset=True) for cycles in range(5)]

        change = register(m, self.new - self.old)
        pair = register(m, (self.new + self.old).shift_left(bits))
        factor = register(m, register(m, pair - total) - total)
        m.submodules.product = product = SerialMultiplier(a_bits=len(factor), b_bits=len(change))
        m.d.comb += [product.start.eq(after[3]), product.a.eq(factor), product.b.eq(change)]
        with m.If(after[1]):
            m.d.sync += total.eq(total + change)
        with m.If(after[3]):
            m.d.sync += tilt.eq(tilt + factor)
        with m.If(product.done):
            m.d.sync += spread.eq(spread + product.product)
        with m.If(self.start & self.fresh):
            m.d.sync += [total.eq(0), tilt.eq(0), spread.eq(0)]

        m.submodules.root = root = SerialRoot(root_bits=len(spread) // 2)
        m.d.comb += [root.start.eq(register(m, product.done, reset=True)), root.square.eq(spread)]

        scale, shift = slope_scale(self._window)
        m.submodules.slope = slope = SerialMultiplier(a_bits=len(tilt), b_bits=scale.bit_length() + 1)
        m.d.comb += [slope.start.eq(after[4]), slope.a.eq(tilt), slope.b.eq(scale)]

        m.d.comb += self.mean.eq(total.shift_left(STATE_FRACTION - bits))
        m.d.comb += self.deviation.eq(root.root.shift_left(STATE_FRACTION - bits))
        m.d.comb += self.slope.eq(slope.product.shift_right(shift))
        return m


class Features(wiring.Component):
    """Slide the window on by each power value on `i`, and describe it.

    `state` settles `latency` cycles later, as `state_valid` pulses, and `reward` 27 cycles
    after that, with `reward_valid`. Both hold until the next value, which must not come sooner.
    `restart` empties the window, after any value in the same cycle; `full` says that it has filled since.
    """

    i: stream.Interface
    modulation_phase: Signal
    restart: Signal
    settings: data.View
    full: Signal
    state: data.View
    state_valid: Signal
    reward: Signal
    reward_valid: Signal

    def __init__(self, *, window: int) -> None:
        self._window = window
        super().__init__(
            {
                "i": In(stream.Signature(signed(POWER_BITS), always_ready=True)),
                "modulation_phase": In(PHASE_BITS),
                "restart": In(1),
                "settings": In(FEATURE_SETTINGS),
                "full": Out(1),
                "state": Out(data.ArrayLayout(signed(WORD_BITS), len(FEATURES))),
                "state_valid": Out(1),
                "reward": Out(signed(WORD_BITS)),
                "reward_valid": Out(1),
            }
        )

    @staticmethod
    def latency(window: int) -> int:
        return 1 + max(Moments.latency(window) + 1, Spectrum.latency(window))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.moments = moments = Moments(window=self._window)
        m.submodules.spectrum = spectrum = Spectrum(window=self._window)
        latency = self.latency(self._window)

        ram = memory.Memory(shape=signed(POWER_BITS), depth=self._window, init=[], attrs={"no_rw_check": "1"})
        m.submodules.window = ram
        read, write = ram.read_port(), ram.write_port()
        position = Signal(range(self._window))
        m.d.comb += [read.addr.eq(position), write.addr.eq(position)]
        m.d.comb += [write.data.eq(self.i.payload), write.en.eq(self.i.valid)]
        oldest = register(m, read.data)

        start, fresh = Signal(), Signal()
        modulation_phase = Signal(PHASE_BITS, reset_less=True)
        countdown = Signal(range(latency))
        m.d.sync += [start.eq(self.i.valid), countdown.eq(countdown - countdown.any())]
        m.d.sync += self.state_valid.eq(countdown == 1)
        with m.If(self.i.valid):
            m.d.sync += [moments.new.eq(self.i.payload), moments.old.eq(Mux(self.full, oldest, 0))]
            m.d.sync += [fresh.eq(~self.full & (position == 0)), spectrum.position.eq(position)]
            m.d.sync += [position.eq(position + 1), self.full.eq(self.full | position.all())]
            m.d.sync += [modulation_phase.eq(self.modulation_phase), countdown.eq(latency - 1)]
        with m.If(self.restart):
            m.d.sync += [position.eq(0), self.full.eq(0)]
        m.d.comb += [moments.start.eq(start), moments.fresh.eq(fresh)]
        m.d.comb += [spectrum.start.eq(start), spectrum.fresh.eq(fresh)]
        m.d.sync += spectrum.change.eq(moments.new - moments.old)

        phase = spectrum.phase[ANGLE_BITS - PHASE_BITS :].as_signed()
        features = {
            "mean": moments.mean,
            "deviation": moments.deviation,
            "slope": moments.slope,
            "frequency": spectrum.bin.shift_left(STATE_FRACTION),
            "amplitude": spectrum.amplitude.shift_right(POLAR_FRACTION + SCALE_FRACTION - STATE_FRACTION),
            "phase": phase,
            "relative_phase": register(m, (phase - modulation_phase)[:PHASE_BITS].as_signed()),
            "margin": register(m, self.settings.threshold - moments.deviation),
        }
        m.d.comb += [self.state[n].eq(features[name]) for n, name in enumerate(FEATURES)]

        terms = []
        for name in "mean", "deviation":
            m.submodules[f"{name}_term"] = term = SerialMultiplier(a_bits=WORD_BITS, b_bits=WEIGHT_BITS)
            m.d.comb += [term.start.eq(self.state_valid), term.a.eq(features[name])]
            m.d.comb += term.b.eq(self.settings[f"{name}_weight"])
            terms.append(term)
        gain, loss = (term.product.shift_right(WEIGHT_FRACTION) for term in terms)
        m.d.comb += self.reward.eq(register(m, saturate(m, register(m, gain - loss), signed(WORD_BITS))[0]))
        m.d.comb += self.reward_valid.eq(delay(m, terms[0].done, 2, reset=True))
        return m
