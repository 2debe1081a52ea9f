"""Winograd's inner product, and his minimal filtering on top of it, equal the plain sums."""

from amaranth import Cat, Mux, Signal, Value, signed

from kiwicha.hw.dla import PEArray, minimal_filtering, pe
from kiwicha.hw.pipeline import delay, named
from tests.formal.proof import Claim, Planted, checks
from tests.formal.rules import implies

SUM_BITS = 7
_IDENTITY = "sums are the plain ones and the offset"
_PAIR = "both sums are those of three taps and their offsets"


def _induction(cycles):
    """Merge equal registers, then prove the rules by induction over a window and the whole pipeline."""
    return f"scorr; scorr -l -F 8 -C 1000; scorr -o -F {cycles} -C 1000000; pdr -n"


def winograd(p):
    """For 2 PEs in 2 stages, a pair of lanes of 3 x 3 bits, and windows of any length with no gaps."""
    shape = {"pes": 2, "stages": 2, "vector_size": 2, "activation_bits": 3, "weight_bits": 3}
    dut, m = p.add(PEArray(**shape, sum_bits=SUM_BITS, winograd=True)), p.m
    step = Signal.like(dut.i.payload)
    m.d.comb += step.eq(p.free(step.shape().size))
    m.d.comb += [step.depthwise.eq(0), step.keep_maximum.eq(0)]
    p.drive(dut.i.payload, step)
    p.drive(dut.i.valid, 1)

    first = Signal(init=1)
    m.d.sync += first.eq(step.flush_accumulator)
    totals = []
    for number, w in enumerate(step.weights):
        plain = sum(x * weight for x, weight in zip(step.vector, w, strict=True))
        step_sum = named(m, plain + w[0] * w[1], "step_sum")
        # The solver has least to do if this sum waits as long as the PE's does.
        late = dut._to_step_sum + number
        total = Signal(signed(SUM_BITS), reset_less=True)
        valid, opens, term = (delay(m, value, late) for value in (dut.i.valid, first, step_sum))
        with m.If(valid):
            m.d.sync += total.eq(Mux(opens, 0, total) + term)
        totals.append(delay(m, total, dut.latency - late - 1))

    emitted = p.past(step.flush_accumulator & step.emit, dut.latency)
    p.always("a word for each emit", dut.o.valid == emitted)
    p.always(_IDENTITY, implies(emitted, dut.o.p.sums.as_value() == Cat(totals)))
    p.cover("a long window is sent", emitted & p.past(~first, dut.latency) & (dut.o.p.sums[1] == -30))


def _pairs(p, *, winograd=False, goes_on=0, extreme=False):
    """One PE with one multiplier, for values and weights of 2 bits. Windows have any gaps between them.

    A solver can try about 16 free bits in a window. `extreme` operands, the least or the most, take one each.
    """
    shape = {"pes": 1, "vector_size": 1 + winograd, "activation_bits": 2, "weight_bits": 2}
    dut, m = p.add(PEArray(**shape, sum_bits=7, winograd=winograd, minimal_filtering=True)), p.m
    step = Signal.like(dut.i.payload)
    vectors, weights = (
        [named(m, value, "now"), *(delay(m, value, age) for age in (1, 2, 3))][::-1]
        for value in (step.vector, step.weights[0])
    )

    # A four begins when it may, and after a window's first, a second may follow at once.
    began, further = [Signal()], Signal()
    began += [p.past(began[0], age) for age in (1, 2, 3)]
    m.d.comb += began[0].eq((p.free() | further) & ~Cat(began[1:]).any())
    valid, flush = Cat(began).any(), began[3] & (further | ~Value.cast(goes_on))
    with m.If(began[3]):
        m.d.sync += further.eq(~flush)
    m.d.comb += step.eq(p.free(step.shape().size))
    m.d.comb += [step.paired.eq(1), step.flush_accumulator.eq(flush)]
    if extreme:
        m.d.comb += [each.eq(Mux(p.free(), -2, 1)) for each in (*step.vector, *step.weights[0])]
    with m.If(began[3]):
        m.d.comb += step.weights[0].eq(weights[0])
    p.drive(dut.i.payload, step)
    p.drive(dut.i.valid, valid)

    # Induction cannot look back over a gap of any length, so it is told what holds during one.
    opens, taken, ended = Signal(init=1), p.past(valid, dut.lag), p.past(flush, dut.lag)
    with m.If(taken):
        m.d.sync += opens.eq(ended)
    p.always("a gap follows a window", taken | opens)

    taps = [[weights[0][lane], weights[2][lane], ~weights[1][lane]] for lane in range(dut.vector_size)]
    offsets = 0, 0
    if winograd:
        (a0, a1, a2), (b0, b1, b2) = taps
        offsets = a0 * b0 + (a0 + a2) * (b0 + b2) + a1 * b1, a2 * b2 + (a0 + a2) * b1 + a1 * (b0 + b2)
    for second, offset in enumerate(offsets):
        products = (vectors[second + tap][lane] * g[tap] for lane, g in enumerate(taps) for tap in range(3))
        of_four = named(m, sum(products) + offset, "of_four")
        total = of_four + Mux(further, delay(m, of_four, 4), 0)
        late = dut.lag + dut.latency + second
        sent = dut.o.valid & (dut.o.p.second == second)
        p.always(f"word {second} for each window", sent == p.past(flush, late))
        p.always(_PAIR, implies(sent, dut.o.p.sums[0] == delay(m, total, late)))
    p.cover("the most negative operands are summed", sent & (dut.o.p.sums[0] == (44 if winograd else 12)))


def minimal(p):
    """For any operands, in windows of one four."""
    _pairs(p)


def minimal_in_longer_windows(p):
    """For extreme operands, in windows of one four or two."""
    _pairs(p, goes_on=p.free(), extreme=True)


def minimal_on_winograd(p):
    """For extreme operands on a pair of lanes, in windows of one four."""
    _pairs(p, winograd=True, extreme=True)


@checks(
    Claim(
        winograd,
        (
            Planted(_IDENTITY, pe.Dots.winograd, "- correction", "+ correction"),
            Planted(_IDENTITY, pe.Dots.winograd, "m, x1 + w0", "m, _cut(x1 + w0, len(x1))"),
        ),
        quick=False,
        # Induction across the whole pipeline shows that the two accumulators are one.
        engine="scorr; scorr -l -F 7 -C 1000000; pdr -n",
    ),
    Claim(
        minimal,
        (Planted(_PAIR, minimal_filtering.transform_weights, "signed(len(weight) + 1)", "len(weight)"),),
        quick=False,
        engine=_induction(18),
    ),
    Claim(
        minimal_in_longer_windows,
        (Planted(_PAIR, minimal_filtering.accumulate_second, "pairing.subtracts", "0"),),
        quick=False,
        engine=_induction(22),
    ),
    Claim(
        minimal_on_winograd,
        (Planted(_PAIR, pe.Dots.winograd, "- correction", "+ correction"),),
        quick=False,
        engine=_induction(18),
    ),
)
def test_claim(check, tmp_path):
    check(tmp_path)
