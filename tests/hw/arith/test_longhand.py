"""Long products are exact at every way of cutting their operands, and fit every vendor's DSP blocks."""

import functools
import itertools
import random

import pytest
from amaranth.sim import Simulator

from kiwicha.hw.arith.longhand import multiply, multiply_high
from kiwicha.hw.pipeline import Pipeline
from kiwicha.sw.flow import estimate_resources, map_resources


def pipeline(function, a_bits, b_bits):
    return Pipeline({"a": a_bits, "b": b_bits}, lambda s, a, b: {"product": function(s, a, b)})


def check(function, a_bits, b_bits, expected):
    dut, rng, found = pipeline(function, a_bits, b_bits), random.Random(0), []
    cases = list(itertools.product(*([0, 1, 1 << bits - 1, (1 << bits) - 1] for bits in (a_bits, b_bits))))
    cases += [(rng.getrandbits(a_bits), rng.getrandbits(b_bits)) for _ in range(40)]

    async def bench(ctx):
        for a, b in cases + cases[: dut.latency]:
            ctx.set(dut.i.payload, {"a": a, "b": b})
            found.append(ctx.get(dut.o.p.product))
            await ctx.tick()

    simulator = Simulator(dut)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    assert found[dut.latency :] == [expected(a, b) for a, b in cases]


@pytest.mark.parametrize(
    ("a_bits", "b_bits", "blocks"),
    [(18, 17, 1), (17, 18, 1), (18, 18, 1), (24, 24, 4), (36, 18, 2), (35, 36, 4), (36, 36, 4), (54, 54, 9)],
)
def test_a_product_is_exact_in_as_few_blocks_on_any_part(a_bits, b_bits, blocks):
    check(multiply, a_bits, b_bits, lambda a, b: a * b)
    for family in "ecp5", "ultrascale+":
        assert estimate_resources(pipeline(multiply, a_bits, b_bits), family).dsps == blocks


@pytest.mark.parametrize(("a_bits", "b_bits"), [(18, 17), (49, 34), (36, 36), (68, 54)])
def test_a_deep_product_is_the_same(a_bits, b_bits):
    check(functools.partial(multiply, deep=True), a_bits, b_bits, lambda a, b: a * b)


@pytest.mark.parametrize("deep", [False, True])
def test_the_upper_half_leaves_out_only_the_product_of_the_low_limbs(deep):
    check(
        functools.partial(multiply_high, deep=deep),
        36,
        36,
        lambda a, b: (a * b - a % 2**18 * (b % 2**18) + 2**35) >> 36,
    )


@pytest.mark.long
def test_yosys_splits_no_product_on_the_7_series():
    assert map_resources(pipeline(multiply_high, 36, 36), "7series").dsps == 3
