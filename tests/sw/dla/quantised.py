"""Building QONNX models, and running them in the `qonnx` package and on the reference."""

import numpy as np

from bench.models.compare import through_file
from bench.models.random_qonnx import GENERAL, constants_of, run_node
from kiwicha.sw.dla import Runner, compile_model


def quant(net, x, scale, bits, zero=0.0, signed=1, narrow=0, mode="ROUND"):
    attributes = {"signed": signed, "narrow": narrow, "rounding_mode": mode, "domain": GENERAL}
    return net.Quant(x, scale, zero, float(bits), **attributes)


def oracle(model, frames, shapes=None):
    """Runs each node with the `qonnx` package. Some of its operators must be told their results' `shapes`."""

    def one(frame):
        values = (
            constants_of(model)
            | {"x": frame[None]}
            | {name: np.zeros(shape, "f4") for name, shape in (shapes or {}).items()}
        )
        for node in model.graph.node:
            run_node(model, node, values)
        return values[model.graph.output[0].name][0]

    return np.stack([one(frame) for frame in frames])


def result_of(model, frames, **options):
    program = through_file(compile_model(model, **options))[0]
    (result,) = Runner(program, "reference").run(frames).outputs.values()
    return result, program
