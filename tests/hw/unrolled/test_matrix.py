import cocotb
import numpy as np
import pytest
from amaranth import signed, unsigned
from cocotb.triggers import RisingEdge

from kiwicha.hw.config import InputError
from kiwicha.hw.unrolled import ConstantMatrix
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import receive, send, start
from tests.support import simulate


@cocotb.test()
async def multiplies(dut):
    given = parameters()
    dut.i_valid.value = 0
    await start(dut)
    cocotb.start_soon(send(dut, "i", given["vectors"][:1], stall=0))
    for cycle in range(given["latency"] + 3):
        await RisingEdge(dut.aclk)
        assert dut.o_valid.value == (cycle == given["latency"])
    cocotb.start_soon(send(dut, "i", given["vectors"]))
    assert await receive(dut, "o", len(given["sums"])) == given["sums"]


@pytest.mark.long
@pytest.mark.cocotb
@pytest.mark.parametrize(("shape", "options"), [(signed(6), {"dsps": 6}), (unsigned(2), {"stages": 5})])
def test_the_verilog_is_the_product(shape, options):
    random = np.random.default_rng(0)
    weights, bias = random.integers(-40, 40, (7, 5)) * [1, 1, 1, 6, 0], random.integers(-99, 99, 5)
    block = ConstantMatrix(weights, shape=shape, bias=bias, **options)
    low, high = (-32, 31) if shape.signed else (0, 3)
    vectors = np.vstack([np.where(weights.T > 0, high, low), np.where(weights.T > 0, low, high)])
    vectors = np.vstack([vectors, random.integers(low, high + 1, (100, 7))])
    assert np.array_equal(block.reference(vectors), vectors @ weights + bias)

    def packed(port, rows):
        return [port.payload.shape().const(row).as_bits() for row in rows.tolist()]

    expected = {"vectors": packed(block.i, vectors), "sums": packed(block.o, block.reference(vectors))}
    simulate(block, __file__, latency=options.get("stages", block.latency), **expected)


@pytest.mark.parametrize(
    ("weights", "options", "words"),
    [
        ([1, 2], {}, "input, output"),
        ([[0.5]], {}, "whole numbers"),
        ([[np.nan]], {}, "whole numbers"),
        ([[1 << 50]], {}, "52 bits"),
        ([[1, 2]], {"bias": [1, 2, 3]}, "bias"),
        ([[1]], {"stages": 0}, "stages"),
    ],
)
def test_refusals(weights, options, words):
    with pytest.raises(InputError, match=words):
        ConstantMatrix(weights, shape=signed(8), **options)
