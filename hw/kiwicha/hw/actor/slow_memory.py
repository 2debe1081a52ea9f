"""A state that remembers tens of synchrotron periods, for bursts that no window of power values spans."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from ..arith.serial import SerialMultiplier, SerialRoot
from ..parameters import require_whole
from ..pipeline import Stages, Timed, add_rounded, flow, in_halves, round_half_up
from ..pipeline.staged import Staged
from .detector import POWER_BITS
from .features import STATE_FRACTION, WEIGHT_BITS, WEIGHT_FRACTION
from .layout import WORD_BITS
from .modulator import MODULATION_BITS

SLOW_STATE = (
    "envelope",
    "swell",
    "long_swell",
    "level",
    "slow_band",
    "long_band",
    "action",
    "mean_action",
)
RATE_BITS = 16
ENVELOPE_FRACTION = 4  # of a count, in the root
RATES = ("ripple_rate", "smoothing_rate", "short_rate", "long_rate")
PENALTY_WEIGHTS = {"slow_weight": "slow_band", "swell_weight": "swell", "effort_weight": "action"}
"""Each weight, and the value whose size it weighs."""
PENALTY_BITS = WORD_BITS + WEIGHT_BITS - WEIGHT_FRACTION

SLOW_INPUT = data.StructLayout({"power": signed(POWER_BITS), "action": signed(MODULATION_BITS)})
SLOW_SETTINGS = data.StructLayout(
    dict.fromkeys(RATES, RATE_BITS) | dict.fromkeys(PENALTY_WEIGHTS, WEIGHT_BITS - 1)
)


class LeakyMean(Staged):
    """On `start`: `departure = i - o`, and then `o += round(departure * rate / 2**RATE_BITS)`.

    With `follow`, `o` first takes the value of `i`. `o` moves only towards `i`, so it cannot overflow.
    Both outputs hold until the next `start`, which must wait for `o`. Uses no multiplier.
    """

    start: Signal
    follow: Signal
    rate: Signal
    i: Signal
    departure: Signal
    o: Signal

    def __init__(self, *, bits: int) -> None:
        inputs = {"start": In(1), "follow": In(1), "rate": In(RATE_BITS), "i": In(signed(bits))}
        super().__init__(inputs | {"departure": Out(signed(bits + 1)), "o": Out(signed(bits))})

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        start = s.wire(self.start, name="start", reset=True)
        mean = Signal.like(self.o, name="mean", reset_less=True)
        departure = Signal.like(self.departure, name="apart", reset_less=True)
        m.d.comb += [self.o.eq(mean), self.departure.eq(departure)]
        with m.If(start.now):
            m.d.sync += departure.eq(Mux(self.follow, 0, self.i - mean))
        s.advance()
        departed = s.cycle

        m.submodules.step = step = SerialMultiplier(a_bits=len(departure), b_bits=RATE_BITS + 1)
        m.d.comb += [step.start.eq(start.now), step.a.eq(departure), step.b.eq(self.rate)]
        s.advance(step.latency)

        with m.If(self.start & self.follow):
            m.d.sync += mean.eq(self.i)
        with m.Elif(step.done):
            m.d.sync += mean.eq(add_rounded(mean, in_halves(step.product, RATE_BITS)))
        s.advance()
        return {"departure": departed, "o": s.cycle}


class SlowMemory(Staged):
    """Describe the slow motion of the power values on `i`, by leaky means with programmable rates.

    `o` has the values of `SLOW_STATE`, in Q17.14, `latency` cycles after a value is taken. `penalty` follows
    with their weighted sizes, for the reward. Both hold until the next value, for which `i` is then ready.
    After `restart`, which acts after any value in the same cycle, the short and long means follow the first
    `settle` values at once, so that nothing departs from them at first. Uses no multiplier.
    """

    i: stream.Interface
    restart: Signal
    settings: data.View
    """The means' rates and the penalty's weights, as in the loop's registers."""
    o: stream.Interface
    penalty: stream.Interface

    def __init__(self, *, settle: int = 64) -> None:
        require_whole("settle", settle, 1, 1 << 16)
        self._settle = settle
        super().__init__(
            {
                "i": In(stream.Signature(SLOW_INPUT)),
                "restart": In(1),
                "settings": In(SLOW_SETTINGS),
                "o": Out(flow(data.StructLayout(dict.fromkeys(SLOW_STATE, signed(WORD_BITS))))),
                "penalty": Out(flow(PENALTY_BITS)),
            }
        )

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        taken, state = s.wire(self.i.valid & self.i.ready, name="taken", reset=True), self.o.payload
        item, first, settling = self._take(m, taken.now)
        s.advance()
        begun = s.cycle

        def mean(name: str, value: Value, rate: str, follow: Value = first, *, wait: str = "o") -> Signal:
            """Start a mean in this cycle, and go on when its output `wait` appears."""
            bits = len(value) + (not value.shape().signed)
            m.submodules[name] = block = LeakyMean(bits=bits)
            m.d.comb += [block.start.eq(taken.now), block.i.eq(value), block.follow.eq(follow)]
            m.d.comb += block.rate.eq(self.settings[rate])
            s.advance(block.cycles[wait])
            return getattr(block, wait)

        def remember(names: tuple[str, ...], value: Value) -> None:
            """Put `value` into the state, and then its departures from a short and a long mean."""
            m.d.comb += state[names[0]].eq(value)
            start = s.cycle
            for name, rate in zip(names[1:], ("short_rate", "long_rate"), strict=True):
                s.cycle = start
                m.d.comb += state[name].eq(mean(name, value, rate, settling, wait="departure"))

        action = item.action.shift_left(STATE_FRACTION)
        m.d.comb += state.action.eq(action)
        m.d.comb += state.mean_action.eq(mean("mean_action", action, "long_rate", settling))

        s.cycle, power = begun, item.power.shift_left(STATE_FRACTION)
        remember(
            SLOW_STATE[3:6], mean("level", mean("rough_level", power, "smoothing_rate"), "smoothing_rate")
        )

        # Leaving one mean removes the power's level, and leaving a second removes its trend.
        s.cycle = begun
        ripple = mean(
            "trend", mean("offset", power, "ripple_rate", wait="departure"), "ripple_rate", wait="departure"
        )
        counts = s.register(round_half_up(ripple, STATE_FRACTION), signed(POWER_BITS + 2), name="ripple")
        s.advance()

        # The envelope is the ripple's RMS, smoothed once more.
        m.submodules.square = square = SerialMultiplier(a_bits=len(counts), b_bits=len(counts))
        m.d.comb += [square.start.eq(taken.now), square.a.eq(counts.now), square.b.eq(counts.now)]
        s.advance(square.latency)
        squared = square.product[: 2 * (len(counts) - 1)].shift_left(2 * ENVELOPE_FRACTION)
        mean_square = mean("mean_square", squared, "smoothing_rate")
        m.submodules.root = root = SerialRoot(root_bits=len(squared) // 2)
        m.d.comb += [root.start.eq(taken.now), root.square.eq(mean_square)]
        s.advance(root.latency)
        rms = root.root.shift_left(STATE_FRACTION - ENVELOPE_FRACTION)
        remember(SLOW_STATE[:3], mean("envelope", rms, "smoothing_rate"))
        m.d.comb += self.o.valid.eq(taken.now)
        described = s.cycle

        self._weigh(m, s, taken)
        return {"o": described, "penalty": s.cycle}

    def _take(self, m: Module, taken: Value) -> tuple[data.View, Signal, Signal]:
        """The latest item, whether it is the first since a restart, and whether the means still follow."""
        item, count = Signal(SLOW_INPUT, reset_less=True), Signal(range(self._settle + 1))
        first, settling, busy = Signal(), Signal(), Signal()
        m.d.comb += self.i.ready.eq(~busy)
        with m.If(taken):
            m.d.sync += [item.eq(self.i.payload), first.eq(count == 0), settling.eq(count != self._settle)]
            m.d.sync += [count.eq(count + (count != self._settle)), busy.eq(1)]
        with m.If(self.restart):
            m.d.sync += count.eq(0)
        with m.If(self.penalty.valid):
            m.d.sync += busy.eq(0)
        return item, first, settling

    def _weigh(self, m: Module, s: Stages, taken: Timed) -> None:
        """The penalty. Its products take longer than the means that are still moving."""
        sizes = {
            weight: s.register(abs(self.o.payload[name]), name=f"{name}_size")
            for weight, name in PENALTY_WEIGHTS.items()
        }
        s.advance()
        products = [SerialMultiplier(a_bits=WORD_BITS + 1, b_bits=WEIGHT_BITS) for _ in sizes]
        for product, (weight, size) in zip(products, sizes.items(), strict=True):
            m.submodules[weight] = product
            m.d.comb += [
                product.start.eq(taken.now),
                product.a.eq(size.now),
                product.b.eq(self.settings[weight]),
            ]
        s.advance(products[0].latency)
        terms = [
            s.wire(product.product[WEIGHT_FRACTION:][: PENALTY_BITS - 2], name="term") for product in products
        ]
        m.d.comb += self.penalty.payload.eq(s.total(terms, "terms").now)
        m.d.comb += self.penalty.valid.eq(taken.now)
