"""Each primitive alone against its reference, on random and extreme values."""

import cocotb
import numpy as np
import pytest

from kiwicha.hw.dla.xbar import CustomRelu, Norm, Pool, PrimitiveBlock
from kiwicha.hw.dla.xbar.activation import ActivationPrimitive
from kiwicha.hw.dla.xbar.residual import ResidualPrimitive
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import start
from tests.hw.dla.xbar.draws import draw, draw_pools, draw_settings, stream_through
from tests.hw.resets import check_reset
from tests.support import simulate

COUNT = 120
BLOCKS = {
    "activation": (lambda: PrimitiveBlock(ActivationPrimitive(), meta=8), 1),
    "norm": (lambda: Norm(meta=8), 4),
    "residual": (lambda: PrimitiveBlock(ResidualPrimitive(), meta=8), 5),
    "custom_relu": (lambda: CustomRelu(meta=8), 6),
    "pool": (lambda: Pool(interleave=2, meta=8), 7),
}


@cocotb.test()
async def equals_the_reference(dut):
    block, rng = BLOCKS[parameters()["name"]][0](), np.random.default_rng(1)
    operands, results = block.i.payload.shape(), block.o.payload.shape()
    await check_reset(dut)
    await start(dut)
    for case in range(32):
        settings = draw_settings(rng, block.settings.shape())
        i = {name: draw(rng, field.shape, COUNT) for name, field in operands}
        if "pool_first" in i:
            i["pool_first"], i["pool_last"] = draw_pools(rng, COUNT, 2)
            settings["output_shift"] = case if case % 3 else settings["output_shift"]
        if settings:
            dut.settings.value = block.settings.shape().const(settings).as_bits()
        payloads = [operands.const({name: int(i[name][at]) for name in i}).as_bits() for at in range(COUNT)]
        answers = await stream_through(dut, rng, payloads, block.latency)

        finished = np.flatnonzero(i.get("pool_last", np.ones(COUNT)))
        assert [at for at, answer in enumerate(answers) if answer is not None] == finished.tolist()
        for name, expected in (block.reference(settings, **i) | {"meta": i["meta"][finished]}).items():
            assert [results.from_bits(answers[at])[name] for at in finished] == expected.tolist(), name


@pytest.mark.cocotb
@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    make, latency = BLOCKS[name]
    block = make()
    assert block.latency == latency
    simulate(block, __file__, name=name)
