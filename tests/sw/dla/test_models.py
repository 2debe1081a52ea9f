"""Trained models from outside, and the science networks scaled down."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from bench.models import modern, science
from bench.models.builder import Net
from bench.models.compare import float_outputs, run_both, through_file, warnings_logged
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.net.onnx import read_model
from kiwicha.sw.net.quantize import snr_db
from tests.support import shared

LARGE = DlaConfig.preset("large")


def reference(program, frames):
    return Runner(program, "reference").run(frames).outputs


@pytest.mark.parametrize(
    ("folder", "file", "least_right", "least_utilization"),
    [
        ("mnist", "float", 980, 0.75),
        ("resnet8", "float", 86, 0.85),
        ("resnet8", "int8", 85, 0.75),
        ("dscnn", "float", 895, 0.4),
        ("dscnn", "int8", 895, 0.4),
    ],
)
def test_classifiers(folder, file, least_right, least_utilization, caplog):
    samples = np.load(shared(f"models/{folder}/samples.npz"))
    frames = samples["x" if file == "float" else "x_int8"]
    program = compile_model(shared(f"models/{folder}/{file}.onnx"), frames[:50] if file == "float" else None)
    assert set(program.host_ops) <= {"Softmax"}
    assert not caplog.text
    (scores,) = reference(program, frames).values()
    assert (scores.argmax(axis=1) == samples["label"]).sum() >= least_right
    result = run_both(program, frames[:1], memory="dram")
    assert result.utilization >= least_utilization
    assert program.estimated_cycles == pytest.approx(result.cycles, rel=0.05)
    assert run_both(program, frames[1:2], stall=0.5, memory="dram").cycles > result.cycles


@pytest.mark.parametrize(
    ("folder", "batch", "most_cycles"),
    [("resnet8", 1, 115_000), ("dscnn", 1, 40_000), ("mobilenet", 1, 110_000), ("jet-mlp", 64, 80)],
)
def test_cycles_on_dram(folder, batch, most_cycles):
    frames = np.load(shared(f"models/{folder}/samples.npz"))["x"][:64]
    program = compile_model(shared(f"models/{folder}/float.onnx"), frames, batch=batch)
    result = run_both(program, frames[:batch], memory="dram")
    assert result.cycles <= most_cycles
    assert program.estimated_cycles == pytest.approx(result.cycles, rel=0.05)


@pytest.mark.long
@pytest.mark.parametrize(
    ("folder", "least_db"), [("mobilenet-v3-small", 28), ("mobilenet-v2", 28.7), ("unet-instance-norm", 30)]
)
def test_modern_networks_on_frames_outside_their_calibration(folder, least_db):
    model = read_model(shared(f"models/{folder}/float.onnx"))
    if folder.startswith("unet"):
        frames = np.load(shared(f"models/{folder}/samples.npz"))["x"]
    else:
        frames = modern.normalised(np.load(shared("models/photos.npz"))["pixels"])
    known, unseen = np.split(frames, [len(frames) * 2 // 3])
    with warnings_logged() as said:
        program = through_file(compile_model(model, known))[0]
        (result,) = reference(program, unseen).values()
    assert not said
    assert snr_db(*float_outputs(model, unseen).values(), result) >= least_db


def test_one_convolution_beats_nngen():
    frames = np.random.default_rng(0).normal(size=(1, 32, 16, 16))
    assert run_both(compile_model(science.single_conv(), frames), frames).utilization >= 0.91


def test_super_resolution_takes_another_size_than_it_was_calibrated_on():
    samples, path = np.load(shared("models/fsrcnn-x2/samples.npz")), shared("models/fsrcnn-x2/float.onnx")
    frame = samples["lr2"][None, :, :20, :24].astype("f4") / 255
    program = compile_model(path, samples["lr3"][None] / 255, example=frame, allow_host=False)
    assert snr_db(float_outputs(read_model(path), frame)["y"], run_both(program, frame).outputs["y"]) > 40


@pytest.mark.parametrize(("half", "macs"), [("discriminator", 784_857_296), ("generator", 255_695_024)])
def test_3dgan_at_full_size(half, macs, caplog):
    model, frames = (
        read_model(shared(f"models/3dgan-{half}/float.onnx")),
        np.load(shared(f"models/3dgan-{half}/samples.npz"))["x"],
    )
    program = compile_model(model, frames[:8], config=LARGE, allow_host=False)
    truth, result = float_outputs(model, frames[-3:]), reference(program, frames[-3:])
    assert program.macs == macs
    assert "accuracy" not in caplog.text
    if half == "generator":
        assert snr_db(truth["y"], result["y"]) >= 25
    else:
        assert np.abs(result["energy"] / truth["energy"] - 1).mean() <= 0.02
        assert run_both(program, frames[:1]).utilization >= 0.5


def small_resnet18():
    net, weights = Net(), {}
    convs = {"conv1": ("bn1", 32, 3, 7)}
    for layer in range(1, 5):
        width, before = 16 << max(layer - 1, 1), 16 << max(layer - 2, 1)
        for at, number in np.ndindex(2, 2):
            convs[f"layer{layer}.{at}.conv{number + 1}"] = (
                f"layer{layer}.{at}.bn{number + 1}",
                width,
                width if at or number else before,
                3,
            )
        if layer > 1:
            convs[f"layer{layer}.0.downsample.0"] = f"layer{layer}.0.downsample.1", width, before, 1
    for name, (norm, outputs, inputs, kernel) in convs.items():
        weights[f"{name}.weight"] = net.weights(outputs, inputs, kernel, kernel)
        weights |= {f"{norm}.{part}": 1 + net.bias(outputs) for part in ("weight", "running_var")}
        weights |= {f"{norm}.{part}": net.bias(outputs) for part in ("bias", "running_mean")}
    return science.resnet18(weights | {"fc.weight": net.weights(10, 128), "fc.bias": net.bias(10)}, 64)


@pytest.mark.parametrize("preset", ["small", "large"])
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: science.hep_cnn(48, 64), (3, 48, 48)),
        (lambda: science.cosmogan(4, 256), (64,)),
        (small_resnet18, (3, 64, 64)),
    ],
    ids=["hep-cnn", "cosmogan", "resnet-18"],
)
def test_science_networks_scaled_down(build, shape, preset):
    model, frames = build(), np.random.default_rng(0).standard_normal((4, *shape), np.float32)
    program = compile_model(model, frames[:3], config=DlaConfig.preset(preset), allow_host=False)
    result = run_both(program, frames[3:], memory="dram")
    ((name, truth),) = float_outputs(model, frames[3:]).items()
    assert snr_db(truth, result.outputs[name]) >= 25
    assert program.estimated_cycles == pytest.approx(result.cycles, rel=0.05)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QUInt8", "QInt8", True), ("QInt8", "QInt8", False), ("QUInt8", "QUInt8", False)],
)
def test_what_onnxruntimes_quantiser_writes_needs_no_calibration(
    form, activations, weights, per_channel, tmp_path
):
    net, frames = Net(), np.random.default_rng(0).uniform(-1, 3, (8, 3, 8, 8)).astype("f4")
    x = net.Relu(net.conv(net.input([1, 3, 8, 8]), 8, 3, 3, 3, pads=[1] * 4))
    x = net.Add(x, net.LeakyRelu(net.conv(x, 8, 1, 3, 3, pads=[1] * 4, group=8), alpha=0.2))
    x = net.MaxPool(net.Concat(x, net.Sigmoid(x), axis=1), kernel_shape=[2, 2], strides=[2, 2])
    model = net.model(
        net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.weights(10, 16), net.bias(10), transB=1, name="y")
    )
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 10]))
    onnx.save(model, tmp_path / "float.onnx")

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"x": frame[None]} for frame in frames)

        def get_next(self):
            return next(self.feeds, None)

    kinds = {
        "activation_type": quantization.QuantType[activations],
        "weight_type": quantization.QuantType[weights],
    }
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "int8.onnx",
        Reader(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        **kinds,
    )
    program = compile_model(tmp_path / "int8.onnx", allow_host=False)
    truth = float_outputs(read_model(tmp_path / "int8.onnx"), frames)["y"]
    assert snr_db(truth, run_both(program, frames).outputs["y"]) > 33
