"""A cocotb test that holds a primitive's hardware to its reference. Copy it, and change `Maximum`.

Run it with `pytest test_maxout.py`, or with `WAVES=1` before that to record the waveforms.
"""

import runpy
from pathlib import Path

import cocotb
import numpy as np

from kiwicha.hw.dla.xbar import PrimitiveBlock
from kiwicha.sim.bench import run_bench
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.flow import emit

Maximum = runpy.run_path(str(Path(__file__).with_name("maxout.py")))["Maximum"]
COUNT = 500


@cocotb.test()
async def equals_the_reference(dut):
    block, rng = PrimitiveBlock(Maximum()), np.random.default_rng(0)
    operands, results = block.i.payload.shape(), block.o.payload.shape()
    dut.i_valid.value = 0
    await start(dut)
    for settings in ({"on": 1}, {"on": 0}):
        dut.settings.value = block.settings.shape().const(settings).as_bits()
        payloads = [int.from_bytes(rng.bytes(operands.size)) % 2**operands.size for _ in range(COUNT)]
        cocotb.start_soon(send(dut, "i", payloads))
        answers = await receive(dut, "o", COUNT)

        inputs = {name: [operands.from_bits(each)[name] for each in payloads] for name, _ in operands}
        for name, expected in block.reference(settings, **inputs).items():
            assert [results.from_bits(each)[name] for each in answers] == expected.tolist(), name


def test_maximum():
    run_bench(emit(PrimitiveBlock(Maximum())), __file__)
