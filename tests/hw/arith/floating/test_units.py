# amaranth: UnusedElaboratable=no
"""Odd and flushing formats against the reference, under cocotb with idle cycles and back-pressure."""

import cocotb
import pytest
from amaranth import Const, signed, unsigned

from kiwicha.hw.arith.floating import FloatFormat, bfloat16, binary32
from kiwicha.hw.pipeline import Elastic
from kiwicha.sim.drivers import receive, send, start
from tests.hw.arith.floating.operands import float_pairs, integers
from tests.hw.arith.floating.rig import Rig, operations
from tests.support import simulate

COUNT, TAG_BITS = 700, 12
# Each format, with the shape and the fraction bits of its conversions.
CASES = {
    "flush": (binary32.flushing(), signed(20), 7),
    "brain": (bfloat16, unsigned(12), -3),
    "narrow": (FloatFormat(exponent_bits=2, precision=7), signed(5), 9),
}
STALLING = {"flush_add", "narrow_divide", "brain_compare"}


def units():
    for case, (fmt, shape, fraction_bits) in CASES.items():
        for operation, (make, model) in operations(shape, fraction_bits).items():
            if operation not in ("subtract", "compare_signalling"):
                yield f"{case}_{operation}", make(format=fmt, meta=TAG_BITS), model, fmt, shape


async def check(dut, name, unit, model, fmt, shape):
    i, o = unit.i.payload.shape(), unit.o.payload.shape()
    columns = [each.tolist() for each in float_pairs(fmt, COUNT, 5)][: len(i.members) - 1]
    if name.endswith("from_fixed"):
        columns = [[Const(word, shape).value for word in integers(shape.width, COUNT, 5).tolist()]]

    def packed(layout, values):
        return sum(value % 2**at.width << at.offset for value, (_, at) in zip(values, layout, strict=True))

    operands = list(enumerate(zip(*columns, strict=True)))
    cocotb.start_soon(send(dut, f"i_{name}", [packed(i, [*each, tag]) for tag, each in operands]))
    found = await receive(dut, f"o_{name}", COUNT, stall=0.55)
    assert found == [packed(o, [*model(fmt, *each), tag]) for tag, each in operands], name


@cocotb.test()
async def all_units(dut):
    await start(dut)
    for task in [cocotb.start_soon(check(dut, *each)) for each in units()]:
        await task


@pytest.mark.cocotb
def test_units_equal_the_reference():
    simulate(Rig({name: Elastic(unit) if name in STALLING else unit for name, unit, *_ in units()}), __file__)
