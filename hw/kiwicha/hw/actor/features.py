"""The state and the reward, from a sliding window of power values."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arith.cordic import ANGLE_BITS
from ..arith.serial import SerialMultiplier, SerialRoot
from ..parameters import powers_of_two, require_among
from ..pipeline import Stages, flow, ram, register, saturate
from ..pipeline.staged import Staged
from .detector import POWER_BITS
from .layout import WORD_BITS
from .spectrum import POLAR_FRACTION, SCALE_FRACTION, Spectrum

FEATURES = ("mean", "deviation", "slope", "frequency", "amplitude", "phase", "relative_phase", "margin")
STATE_FRACTION = 14  # of every state value, the threshold and the reward
PHASE_BITS = STATE_FRACTION + 1  # phases are in half turns
WEIGHT_BITS = 24
WEIGHT_FRACTION = 16

WINDOWS = powers_of_two(32, 1024)

FEATURE_INPUT = data.StructLayout({"power": signed(POWER_BITS), "modulation_phase": PHASE_BITS})
FEATURE_SETTINGS = data.StructLayout(
    {"threshold": WORD_BITS - 1, "mean_weight": signed(WEIGHT_BITS), "deviation_weight": signed(WEIGHT_BITS)}
)


def slope_scale(window: int) -> tuple[int, int]:
    """The factor and shift that turn the weighted sum into the fitted line's rise over the window."""
    shift = 2 * exact_log2(window) + 2
    return round(6 * 2 ** (STATE_FRACTION + shift) / (window**2 - 1)), shift


class Moments(Staged):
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

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        bits = exact_log2(self._window)
        total = Signal(signed(POWER_BITS + bits), reset_less=True)
        spread = Signal(2 * (POWER_BITS + bits - 1), reset_less=True)
        tilt = Signal(signed(POWER_BITS + 2 * bits), reset_less=True)
        start = s.wire(self.start, name="started", reset=True)

        # The inputs hold still, so nothing here is delayed to keep step.
        change = register(m, self.new - self.old, "change")
        pair = register(m, (self.new + self.old).shift_left(bits), "pair")
        s.advance()
        less_old_total = register(m, pair - total, "less_old_total")
        with m.If(start.now):
            m.d.sync += total.eq(total + change)
        s.advance()
        factor = register(m, less_old_total - total, "factor")
        s.advance()

        m.submodules.product = product = SerialMultiplier(a_bits=len(factor), b_bits=len(change))
        m.d.comb += [product.start.eq(start.now), product.a.eq(factor), product.b.eq(change)]
        with m.If(start.now):
            m.d.sync += tilt.eq(tilt + factor)
        s.advance()

        scale, shift = slope_scale(self._window)
        m.submodules.slope = slope = SerialMultiplier(a_bits=len(tilt), b_bits=scale.bit_length() + 1)
        m.d.comb += [slope.start.eq(start.now), slope.a.eq(tilt), slope.b.eq(scale)]
        sloped = s.cycle + slope.latency

        with m.If(product.done):
            m.d.sync += spread.eq(spread + product.product)
        with m.If(self.start & self.fresh):
            m.d.sync += [total.eq(0), tilt.eq(0), spread.eq(0)]
        s.advance(product.latency)

        m.submodules.root = root = SerialRoot(root_bits=len(spread) // 2)
        m.d.comb += [root.start.eq(register(m, product.done, "summed", reset=True)), root.square.eq(spread)]
        s.advance(root.latency)

        m.d.comb += self.mean.eq(total.shift_left(STATE_FRACTION - bits))
        m.d.comb += self.deviation.eq(root.root.shift_left(STATE_FRACTION - bits))
        m.d.comb += self.slope.eq(slope.product.shift_right(shift))
        return {"o": max(s.cycle, sloped)}


class Features(Staged):
    """Describe the last `window` power values on `i`.

    `o` has the `FEATURES`, in Q17.14, `latency` cycles after a value is taken, and `reward` follows. Both
    hold until the next value, for which `i` is then ready. `restart` empties the window, after any value in
    the same cycle; `full` says that it has filled since. Uses four multipliers.
    """

    i: stream.Interface
    restart: Signal
    settings: data.View
    """`threshold`, `mean_weight` and `deviation_weight`, as in the loop's registers."""
    full: Signal
    o: stream.Interface
    reward: stream.Interface

    def __init__(self, *, window: int = 64) -> None:
        require_among("window", window, WINDOWS)
        self._window = window
        super().__init__(
            {
                "i": In(stream.Signature(FEATURE_INPUT)),
                "restart": In(1),
                "settings": In(FEATURE_SETTINGS),
                "full": Out(1),
                "o": Out(flow(data.StructLayout(dict.fromkeys(FEATURES, signed(WORD_BITS))))),
                "reward": Out(flow(signed(WORD_BITS))),
            }
        )

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        m.submodules.moments = moments = Moments(window=self._window)
        m.submodules.spectrum = spectrum = Spectrum(window=self._window)
        taken, power = s.wire(self.i.valid & self.i.ready, name="taken", reset=True), self.i.payload.power

        position, fresh, busy = Signal(range(self._window)), Signal(), Signal()
        modulation_phase = Signal(PHASE_BITS, reset_less=True)
        oldest = ram(m, self._window, write=(taken.now, position, power), read=position, name="window")
        m.d.comb += self.i.ready.eq(~busy)
        with m.If(taken.now):
            m.d.sync += [moments.new.eq(power), moments.old.eq(Mux(self.full, oldest, 0)), busy.eq(1)]
            m.d.sync += [fresh.eq(~self.full & (position == 0)), spectrum.position.eq(position)]
            m.d.sync += [position.eq(position + 1), self.full.eq(self.full | position.all())]
            m.d.sync += modulation_phase.eq(self.i.payload.modulation_phase)
        with m.If(self.restart):
            m.d.sync += [position.eq(0), self.full.eq(0)]
        with m.If(self.reward.valid):
            m.d.sync += busy.eq(0)
        s.advance()

        m.d.comb += [moments.start.eq(taken.now), moments.fresh.eq(fresh)]
        m.d.comb += [spectrum.start.eq(taken.now), spectrum.fresh.eq(fresh)]
        m.d.sync += spectrum.change.eq(moments.new - moments.old)
        # The margin takes a cycle after the moments. The phases are there before the spectrum's amplitude.
        wait = max(moments.latency + 1, spectrum.latency)
        countdown = Signal(range(wait))
        m.d.sync += countdown.eq(Mux(taken.now, wait - 1, countdown - countdown.any()))
        m.d.sync += self.o.valid.eq(countdown == 1)
        s.advance(wait)
        described = s.cycle

        phase = spectrum.phase[ANGLE_BITS - PHASE_BITS :].as_signed()
        features = {
            "mean": moments.mean,
            "deviation": moments.deviation,
            "slope": moments.slope,
            "frequency": spectrum.bin.shift_left(STATE_FRACTION),
            "amplitude": spectrum.amplitude.shift_right(POLAR_FRACTION + SCALE_FRACTION - STATE_FRACTION),
            "phase": phase,
            "relative_phase": register(
                m, (phase - modulation_phase)[:PHASE_BITS].as_signed(), "relative_phase"
            ),
            "margin": register(m, self.settings.threshold - moments.deviation, "margin"),
        }
        m.d.comb += [self.o.payload[name].eq(value) for name, value in features.items()]
        self._weigh(m, s)
        return {"o": described, "reward": s.cycle}

    def _weigh(self, m: Module, s: Stages) -> None:
        terms = []
        for name in "mean", "deviation":
            m.submodules[f"{name}_term"] = term = SerialMultiplier(a_bits=WORD_BITS, b_bits=WEIGHT_BITS)
            m.d.comb += [term.start.eq(self.o.valid), term.a.eq(self.o.payload[name])]
            m.d.comb += term.b.eq(self.settings[f"{name}_weight"])
            terms.append(term)
        s.advance(terms[0].latency)

        weighed = s.wire(terms[0].done, name="weighed", reset=True)
        gain, loss = (term.product.shift_right(WEIGHT_FRACTION) for term in terms)
        balance = s.register(gain - loss, name="balance")
        s.advance()
        reward = s.register(saturate(m, balance.now, signed(WORD_BITS))[0], name="clipped_reward")
        s.advance()
        m.d.comb += [self.reward.payload.eq(reward.now), self.reward.valid.eq(weighed.now)]
