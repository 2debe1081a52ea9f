"""Winograd's inner product equals the plain one."""

from amaranth import Cat, Mux, Signal, signed

from kiwicha.hw.dla import PEArray, pe
from kiwicha.hw.pipeline import delay, named
from tests.formal.proof import Claim, Planted, checks
from tests.formal.rules import implies

SUM_BITS = 7
_IDENTITY = "sums are the plain ones and the offset"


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
    )
)
def test_claim(check, tmp_path):
    check(tmp_path)
