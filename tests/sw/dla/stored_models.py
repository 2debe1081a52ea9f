"""The models behind the files in `stored`. `python -m tests.sw.dla.stored_models` adds today's version.

Each file there was written by the Kiwicha of its version, beside the outputs that that one gave.
"""

from pathlib import Path

import numpy as np

from bench.models.builder import Net
from bench.models.random_qonnx import random_qonnx
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, compile_model

FOLDER = Path(__file__).with_name("stored")


def squeeze_excite(net):
    h = net.conv(net.input([1, 3, 6, 6]), 8, 3, 3, 3)
    return [net.Mul(h, net.Sigmoid(net.conv(net.GlobalAveragePool(h), 8, 8, 1, 1)))]


def causal(net):
    return [net.Slice(net.conv(net.input([1, 4, 12]), 4, 4, 3, pads=[2, 2]), [0], [-2], [2])]


def skip(net):
    h = net.Relu(net.conv(net.input([1, 2, 6, 6]), 4, 2, 3, 3, pads=[1] * 4))
    up = net.Resize(net.MaxPool(h, kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1.0, 2.0, 2.0])
    return [net.conv(net.Concat(up, h, axis=1), 2, 8, 3, 3)]


def two_branches(net):
    a, b = (net.Relu(net.conv(net.input([1, 2, 5, 5], name), 4, 2, 3, 3)) for name in "ab")
    return [net.conv(net.Concat(a, b, axis=1), 3, 8, 1, 1)]


def positions(net):
    h = net.Add(net.MatMul(net.input([1, 32, 8]), net.weights(8, 32)), net.weights(1, 32, 32, terms=2))
    return [net.MatMul(net.Relu(h), net.weights(32, 2))]


def host_between(net):
    h = net.conv(net.input([1, 3, 4, 4]), 4, 3, 1, 1)
    return [net.conv(net.CumSum(h, np.int64(3)), 2, 4, 3, 3), net.Tanh(h)]


def integers(net):
    real = net.DequantizeLinear(net.input([1, 6], dtype=np.uint8), np.float32(0.02), np.uint8(100))
    weights = net.DequantizeLinear(net.rng.integers(-127, 128, (6, 4), np.int8), np.float32(0.01))
    grid = np.float32(0.05), np.int8(-3)
    scores = net.DequantizeLinear(net.QuantizeLinear(net.MatMul(real, weights), *grid), *grid)
    return [net.QuantizeLinear(net.Softmax(scores), np.float32(1 / 256), np.int8(-128))]


MODELS = {
    each.__name__: each
    for each in (squeeze_excite, causal, skip, two_branches, positions, host_between, integers)
}
CORES = {
    "large": ("large", {}),
    "board": ("board", {}),
    "narrow": ("small", {"activation_bits": 8}),
    "wide": ("small", {"weight_bits": 16, "filter_kib": 32}),
}
"""A preset and its changes. `skip` is stored for each of these too."""


def build(name):
    """The model, and three frames for each of its inputs."""
    net = Net()
    model, frames = net.model(*MODELS[name](net)), {}
    for port in model.graph.input:
        shape = 3, *(size.dim_value for size in port.type.tensor_type.shape.dim[1:])
        whole = name == "integers"
        frames[port.name] = net.rng.integers(0, 256, shape, "u1") if whole else net.weights(*shape, terms=2)
    return model, frames


def store(version):
    (folder := FOLDER / str(version)).mkdir()
    cases = {name: (name, DlaConfig()) for name in MODELS}
    cases |= {core: ("skip", DlaConfig.preset(name, **changes)) for core, (name, changes) in CORES.items()}
    arrays = {}
    for stem, (name, config) in cases.items():
        model, frames = build(name)
        program = compile_model(model, None if name == "integers" else frames, config=config)
        program.rescheduled(batch=2 if name == "positions" else 1).save(folder / f"{stem}.program")
        outputs = Runner(program, "reference").run(frames).outputs
        arrays |= {f"{stem}.{port}": array for port, array in (frames | outputs).items()}
    # An exact quantised model, whose host follows steps of arithmetic and joins digits.
    model, frames, _ = random_qonnx(6)
    (program := compile_model(model)).save(folder / "exact.program")
    given, outputs = dict.fromkeys(program.inputs, frames), Runner(program, "reference").run(frames).outputs
    arrays |= {f"exact.{port}": array for port, array in (given | outputs).items()}
    np.savez_compressed(folder / "frames.npz", **arrays)


if __name__ == "__main__":
    from kiwicha.sw.dla.format.container import FORMAT_VERSION

    store(FORMAT_VERSION)
