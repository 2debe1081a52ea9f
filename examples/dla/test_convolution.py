"""A cocotb test that holds a design's Verilog to numpy, with gaps in its input. Copy it for your own.

Run it with `pytest test_convolution.py`, or with `WAVES=1` before that to record the waveforms.
"""

import cocotb
import numpy as np
from convolution import FILTERS, SUMS, TAPS, Convolution, prepare

from kiwicha.sim.bench import run_bench
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.flow import emit


@cocotb.test()
@cocotb.parametrize(stall=[0, 0.8])
async def equals_numpy(dut, stall):
    rng = np.random.default_rng(0)
    weights, bias = rng.integers(-128, 128, (FILTERS, TAPS)), rng.integers(-9999, 9999, FILTERS)
    samples = rng.integers(-32768, 32768, 300)
    weights[0], samples[100:120] = -128, -32768
    expected = np.transpose([np.correlate(samples, taps) for taps in weights]) + bias

    dut.i_valid.value = dut.load_valid.value = 0
    await start(dut)
    words, port_bias = prepare(weights, bias)
    layout = Convolution().load.payload.shape()
    dut.bias.value = SUMS.const(port_bias).as_bits()
    await send(dut, "load", [layout.const({"address": n, "word": w}).as_bits() for n, w in enumerate(words)])

    cocotb.start_soon(send(dut, "i", samples.astype(np.uint16).tolist(), stall=stall))
    answers = await receive(dut, "o", len(expected))
    assert [list(SUMS.from_bits(answer)) for answer in answers] == expected.tolist()


def test_convolution():
    run_bench(emit(Convolution()), __file__)
