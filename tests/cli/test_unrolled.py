import json

import numpy as np
import onnx
import pytest

from bench.models.builder import Net
from bench.models.random_quantized import qonnx_outputs, random_case
from tests.support import kiwicha, shared


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    hidden = net.Relu(net.Gemm(net.input(["frames", 4]), net.weights(4, 5), net.bias(5), name="first"))
    onnx.save(
        net.model(net.Softmax(net.MatMul(hidden, net.weights(5, 3), name="second"), name="y")), "float.onnx"
    )
    np.save("x.npy", net.rng.normal(0, 1, (80, 4)))
    return tmp_path


def run(*options, model="float.onnx", frames="x.npy"):
    return kiwicha("unrolled", "run", model, "--input", frames, "--output", "y.npz", "--json", *options)


def test_a_float_model_runs_on_the_reference():
    outcome = run("--device", "reference")
    assert {"latency", "interval", "adders", "estimated_luts"} < outcome.json.keys()
    assert outcome.json["host_ops"] == ["Softmax"] and outcome.json["snr_db"] >= 30
    assert [layer["name"] for layer in outcome.json["layers"]] == ["first", "second", "ports"]
    assert "calibrating on x.npy" in outcome.stderr and np.load("y.npz")["y"].shape == (80, 3)
    assert run("--device", "reference", "--stages", 7, "--calibration", "x.npy").json["latency"] == 7


def test_the_ports_file_says_all_that_a_user_of_the_verilog_needs(folder):
    from kiwicha.sw.unrolled import unroll

    outcome = kiwicha(
        "unrolled", "verilog", "float.onnx", "--calibration", "x.npy", "-o", "out", "--name", "tagger"
    )
    assert outcome.status == 0 and "LUTs (estimate)" in outcome.stdout
    assert "module tagger(" in (folder / "out/tagger.v").read_text()
    assert {"tagger.core", "tagger.xdc", "tagger_hw.tcl", "tagger_ip"} < {
        file.name for file in (folder / "out").iterdir()
    }
    ports, x = json.loads((folder / "out/tagger_ports.json").read_text()), np.load("x.npy").astype("f4")
    network, entering, leaving = (
        unroll("float.onnx", x),
        ports["s_axis"]["tensors"]["x"],
        ports["m_axis"]["tensors"]["second"],
    )
    numbers = np.rint((x - entering["zero"]) / entering["scale"])
    assert np.array_equal(network.encode(x)[:, 0, entering["places"][0]], numbers)
    powers = np.exp(
        network.reference(network.encode(x))[:, 0, leaving["places"][0]] * leaving["scale"] + leaving["zero"]
    )
    assert np.allclose(powers / powers.sum(1, keepdims=True), network.run(x, "reference").outputs["y"])


@pytest.mark.long
def test_a_quantised_model_runs_on_the_verilog():
    seed = next(
        seed for seed in range(99) if (case := random_case(seed)).frames.ndim == 2 and not case.options
    )
    onnx.save(random_case(seed).model, "quantised.onnx")
    np.save("x.npy", random_case(seed).frames)
    stated = run("--device", "reference", "--interval", 3, model="quantised.onnx").json
    for options in (), ("--stall", 0.4):
        assert run("--interval", 3, *options, model="quantised.onnx").json == stated
        assert np.array_equal(*np.load("y.npz").values(), qonnx_outputs(seed))


@pytest.mark.long
def test_a_model_is_routed():
    routed = kiwicha("unrolled", "synth", "float.onnx", "--calibration", "x.npy", "--json").json
    assert routed["fmax_mhz"] > 80 and routed["latency_ns"] == round(
        1000 * routed["latency"] / routed["fmax_mhz"], 1
    )
    assert routed["luts"] == pytest.approx(routed["estimated_luts"], rel=0.1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--interval", 0], ["interval", "0"]),
        (["--stages", 0], ["stages"]),
        (["--snr", "nan"], ["SNR"]),
        (["--input-grid", 99, 5], ["input grid", "99"]),
        (["--input-grid", 3, 0], ["accuracy", "--input-grid", "--accept-loss"]),
        (["--stall", 1], ["--stall"]),
        (["--device", "reference", "--trace", "t.vcd"], ["--trace"]),
    ],
)
def test_bad_options_are_refused(options, words, folder):
    run("--calibration", "x.npy", *options).assert_refused(*words)
    assert not (folder / "y.npz").exists()


def test_bad_frames_are_refused():
    np.save("far.npy", 50 * np.load("x.npy"))
    run("--calibration", "x.npy", frames="far.npy").assert_refused("accuracy", "far.npy")
    np.save("wide.npy", np.ones((3, 5)))
    run("--calibration", "x.npy", frames="wide.npy").assert_refused("wide.npy", "shape")
    kiwicha("unrolled", "verilog", "float.onnx").assert_refused("--calibration")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("qonnx-jets/model.onnx", ["--input-grid"]),
        ("lstm/float.onnx", ["LSTM", "kiwicha dla"]),
        ("mobilenet-v3-small/float.onnx", ["weights", "kiwicha dla"]),
        ("resnet8/float.onnx", ["--calibration"]),
    ],
)
def test_what_cannot_be_unrolled_is_refused(model, words, folder):
    kiwicha("unrolled", "verilog", shared(f"models/{model}"), "-o", "out").assert_refused(*words)
    assert not (folder / "out").exists()


def test_what_fits_no_chip_is_refused_before_it_is_fitted():
    net = Net()
    onnx.save(net.model(net.MatMul(net.input([1, 400]), net.weights(400, 400))), "large.onnx")
    kiwicha("unrolled", "verilog", "large.onnx").assert_refused("fit no chip", "--interval", "kiwicha dla")


def test_a_frame_beyond_the_input_grid_is_refused():
    net = Net()
    onnx.save(net.model(net.MatMul(net.input([1, 2]), np.array([[1.0], [3]]), name="y")), "whole.onnx")
    np.save("x.npy", [[1, -8], [2, 9.0]])
    options = "--device", "reference", "--input-grid", 4, 0
    run(*options, model="whole.onnx").assert_refused("frame 1", "accuracy", "--input-grid")
    assert run(*options, "--accept-loss", model="whole.onnx").status == 0
    assert np.load("y.npz")["y"].tolist() == [[-23], [23]]
