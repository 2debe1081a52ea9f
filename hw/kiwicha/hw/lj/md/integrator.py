"""Kick, thermostat and drift, in integers."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...arith.longhand import multiply, multiply_high
from ...pipeline import READ_LATENCY, Timed, flow, ram
from ..engine.layout import joined_bits, parameter_layout
from .blocks import AxisStages
from .config import MdConfig
from .layout import DRIFT_WORD, ELEMENT, MOMENTUM_BITS, NOISE_WORD, PASS, POSITION_BITS
from .noise import threefry
from .registers import FRICTION_BITS

DROPPED_BITS = 6
"""A momentum loses this many low bits on its way into a multiplier."""
NOISE_BITS, NOISE_SHIFT = 16, 11
MOVE_FRACTION = 3
"""A move has this many bits below a position's step, until it is rounded."""
KINETIC_SHIFT = 9


class Integrator(wiring.Component):
    """Updates one axis of an atom a cycle, and never stalls. `force` comes beside its element.

        kicked = momentum + kicks * force
        momentum = kicked - friction * kicked + noise * random      if the pass moves, and this completes it
        position += drift * (kicked + momentum) / 2                 likewise

    This is the splitting that is known as BAOAB, and with no friction it is velocity Verlet. Products are
    taken of sizes, with the signs apart, so that negated momenta give exactly the negated move. `kinetic`
    sums momentum times move, from `clear` on. Uses 10 DSP blocks.
    """

    parameters: stream.Interface
    sweep: data.View
    friction: Signal
    seed: Signal
    still_axes: Signal
    move_limit: Signal
    clear: Signal
    i: data.View
    force: data.View
    o: data.View
    kinetic: Signal
    overflow: Signal
    too_fast: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        force = signed(joined_bits(config.engine))
        super().__init__(
            {"parameters": In(flow(parameter_layout(config.engine))), "sweep": In(PASS), "clear": In(1)}
            | {"friction": In(FRICTION_BITS), "seed": In(32), "still_axes": In(3), "move_limit": In(24)}
            | {"i": In(ELEMENT), "force": In(force), "o": Out(ELEMENT)}
            | {"kinetic": Out(36 + 20), "overflow": Out(1), "too_fast": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        s = AxisStages(m, self.i)
        branches: list[Any] = s.side_by_side(lambda: self._kick(s), lambda: self._noise(m, s))
        (kicked, kick_overflows), noise = branches
        momentum = self._thermostat(s, kicked, noise)
        size, negative = self._mean(s, kicked, momentum)
        m.d.comb += self.overflow.eq(s.flag(kick_overflows.now | _outside(momentum) | size.now[-1]))
        size = s.wire(size.now[DROPPED_BITS:-1], name="size")

        move = multiply_high(s, size, self._of_species(m, s, DRIFT_WORD))
        self._sum_kinetic(m, s, size, move)
        position = self._drift(m, s, move, negative)
        m.d.comb += self.o.eq(s.element(position=position, momentum=momentum))
        m.submodules.datapath = s.module()
        return m

    def _kick(self, s: AxisStages) -> tuple[Timed, Timed]:
        kicks = self.sweep.kicks
        kick = s.register(Mux(kicks[1], self.force.shift_left(1), Mux(kicks[0], self.force, 0)), name="kick")
        s.advance()

        kicked = s.register(s.given["momentum"].now + kick.now, name="kicked")
        s.advance()

        overflows = s.register(_outside(kicked), name="kick_overflows")
        return s.wire(kicked.now, signed(MOMENTUM_BITS), name="kicked"), overflows

    def _noise(self, m: Module, s: AxisStages) -> Timed:
        """Uniform, as in LAMMPS's `fix langevin`. A negative value comes with its bits flipped."""
        counter = s.wire(Cat(s.turn[1:], s.given["number"].now), name="counter")
        random = threefry(s, counter, self.sweep.step, self.seed)
        odd = s.register(Cat(Const(1, 1), random.now[: NOISE_BITS - 1]), name="odd")
        negative = s.register(random.now[NOISE_BITS - 1], name="negative")
        s.advance()

        size = multiply(s, odd, self._of_species(m, s, NOISE_WORD))
        return s.wire(_signed(size.now[NOISE_SHIFT:], negative.now), name="noise")

    def _thermostat(self, s: AxisStages, kicked: Timed, noise: Timed) -> Timed:
        s.cycle -= 3
        negative = s.wire(kicked.now[-1], name="negative")
        size = s.register(Mux(negative.now, ~kicked.now, kicked.now)[DROPPED_BITS:-1], name="size")
        friction = s.register(self.friction, name="friction")
        s.advance()

        lost = multiply(s, size, friction)
        is_still = (s.turn & self.still_axes).any()
        acts = s.register(self.sweep.moves & s.place.completes & ~is_still, name="acts")
        lost = s.register(_signed(lost.now[FRICTION_BITS - DROPPED_BITS :], ~negative.now), name="lost")
        noise = s.register(noise.now, name="noise")
        s.advance()

        # Each term that had its bits flipped still lacks 1.
        change = s.register(_add(lost.now, noise.now, lost.now[-1]), name="change")
        s.advance()

        change = s.register(Mux(acts.now, change.now, 0), name="change")
        carry = s.register(acts.now & noise.now[-1], name="carry")
        s.advance()

        momentum = s.register(_add(kicked.now, change.now, carry.now), name="momentum")
        s.advance()
        return momentum

    def _mean(self, s: AxisStages, kicked: Timed, momentum: Timed) -> tuple[Timed, Timed]:
        """Twice the mean of the two momenta, as a size and a sign."""
        total = s.register(kicked.now + momentum.now[:MOMENTUM_BITS].as_signed(), name="total")
        s.advance()

        size, negative = s.register(abs(total.now), name="size"), s.register(total.now[-1], name="negative")
        s.advance()
        return size, negative

    def _drift(self, m: Module, s: AxisStages, move: Timed, negative: Timed) -> Timed:
        whole = s.register((move.now + 2 ** (MOVE_FRACTION - 1))[MOVE_FRACTION:], name="whole")
        s.advance()

        too_far = s.register(s.place.completes & (whole.now > self.move_limit), name="too_far")
        step = _signed(whole.now[: len(self.move_limit)], negative.now)
        step = s.register(Mux(self.sweep.moves, step, 0), name="step")
        s.advance()

        m.d.comb += self.too_fast.eq(s.flag(too_far.now))
        position = s.register(_add(s.given["position"].now, step.now, step.now[-1]), POSITION_BITS, name="x")
        s.advance()
        return position

    def _sum_kinetic(self, m: Module, s: AxisStages, size: Timed, move: Timed) -> None:
        """A branch that the atom does not wait for."""
        start = s.cycle
        scaled = s.register(move.now.shift_left(KINETIC_SHIFT), len(move), name="scaled")
        s.advance()

        term, counts = multiply_high(s, size, scaled), s.turn.any()
        with m.If(self.clear):
            m.d.sync += self.kinetic.eq(0)
        with m.Elif(counts):
            m.d.sync += self.kinetic.eq(self.kinetic + term.now)
        s.cycle = start

    def _of_species(self, m: Module, s: AxisStages, word: int) -> Timed:
        """A parameter of this element's species, in the cycle being described."""
        given, bits = self.parameters, self._config.engine.species_bits
        write = (given.valid & (given.p.word == word), given.p.pair[:bits], given.p.value[:36])
        s.cycle -= READ_LATENCY
        value = ram(m, 2**bits, write=write, read=s.given["species"].now[:bits], name=f"word_{word}")
        s.cycle += READ_LATENCY
        return s.wire(value, name=f"word_{word}")


def _signed(size: Any, negative: Any) -> Any:
    """`size`, or if `negative` its negation less 1, which needs no adder."""
    return Cat(size ^ negative.replicate(len(size)), negative).as_signed()


def _add(a: Any, b: Any, carry: Any) -> Any:
    """``a + b + carry``, signed, in one adder: the carry enters below both operands."""
    return (Cat(Const(1, 1), a).as_signed() + Cat(carry, b).as_signed())[1:].as_signed()


def _outside(momentum: Timed) -> Any:
    top = momentum.now[MOMENTUM_BITS - 1 :]
    return top.any() & ~top.all()
