import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image

from bench.models.builder import Net
from bench.models.compare import float_outputs
from kiwicha.sw.dla import Program, Runner
from kiwicha.sw.net.quantize import snr_db
from tests.support import ROOT, kiwicha, shared
from tests.sw.dla.helpers import tiny_classifier
from tests.sw.test_inputs import write_hdf5

MODEL, FRAMES = tiny_classifier()
TRUTH = float_outputs(MODEL, FRAMES)["y"]
PICTURES = [Image.fromarray(np.rint(np.moveaxis(each, 0, -1) * 255).astype(np.uint8)) for each in FRAMES]
STORED = ROOT / "tests/sw/dla/format1.program"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.save("x.npy", FRAMES)
    (tmp_path / "y.npz").write_bytes(b"earlier")


def run(*options, model="model.onnx", frames="x.npy"):
    return kiwicha("dla", "run", model, "--input", frames, "--output", "y.npz", "--json", *options)


def refused(outcome, *words):
    outcome.assert_refused(*words)
    with open("y.npz", "rb") as file:
        assert file.read() == b"earlier"


def save(net, *outputs):
    onnx.save(model := net.model(*outputs), "model.onnx")
    return model


def test_run_reports_the_contracted_keys():
    outcome = run()
    report = outcome.json
    assert "calibrated on x.npy" in outcome.stderr
    assert (report["macs"], report["multipliers"], report["host_ops"]) == (
        12 * 8 * 27 + 4 * 96,
        128,
        ["Softmax"],
    )
    assert report["utilization"] == report["macs"] / (128 * report["cycles"])
    assert report["input_repeat"] in (1, 3)
    result = np.load("y.npz")["y"]
    assert result.dtype == np.float32
    assert np.allclose(result, TRUTH, atol=0.01)
    assert not {"cycles", "utilization"} & set(run("--device", "reference").json)
    assert np.array_equal(np.load("y.npz")["y"], result)


def test_run_reports_the_traffic_of_one_frame_on_either_memory():
    np.save("one.npy", FRAMES[:1])
    ideal, dram = (run("--memory", memory, frames="one.npy").json for memory in ("ideal", "dram"))
    assert (ideal["memory"], dram["memory"]) == ("ideal", "dram")
    assert dram["cycles"] > ideal["cycles"]
    assert dram["bytes_read"] > FRAMES[0].size * 2 + 8 * 27 + 4 * 96
    assert dram["bytes_read"] == pytest.approx(8 * dram["read_bursts"] * dram["mean_read_burst"], rel=0.01)
    assert run().json["bytes_written"] == dram["bytes_written"] >= 4 * 2


def test_a_saved_program_runs_and_names_its_core():
    estimate = kiwicha("dla", "compile", "model.onnx", "-o", "p", "--calibration", "x.npy", "--json").json
    refused(run("--set", "pes=16", model="p"), "pes=8, not 16")
    refused(run("--preset", "large", model="p"), "Compile it again")
    np.save("one.npy", FRAMES[:1])
    first = run("--memory", "dram", model="p", frames="one.npy").json["cycles"]
    assert first == pytest.approx(estimate["estimated_cycles"], rel=0.1)
    # Later frames find the weights on chip.
    assert run("--memory", "dram", model="p").json["cycles"] < first
    assert np.allclose(np.load("y.npz")["y"], TRUTH, atol=0.01)


def test_a_program_of_format_1_still_runs():
    for device in ("rtl", "reference"):
        assert np.allclose(Runner(Program.load(STORED), device).run(FRAMES).outputs["y"], TRUTH, atol=0.01)


def test_tables_and_the_plot(tmp_path):
    outcome = kiwicha("dla", "run", "model.onnx", "--input", "x.npy", "--output", "y.npz", "--plot", "c.png")
    assert all(word in outcome.stdout for word in ("Conv Relu", "waited for", "saturated", "utilization"))
    assert Image.open("c.png").width > 500
    assert "estimate" in kiwicha("dla", "compile", "model.onnx", "-o", "p", "--calibration", "x.npy").stdout


@pytest.mark.parametrize("keep", [0, 0.1, 0.5, 0.99])
@pytest.mark.parametrize("file", ["model.onnx", "x.npy", "program"])
def test_a_cut_file_is_refused(file, keep, tmp_path):
    shutil.copy(STORED, "program")
    raw = (tmp_path / file).read_bytes()
    (tmp_path / file).write_bytes(raw[: int(keep * len(raw))])
    refused(run(model="program" if file == "program" else "model.onnx"), file)


def test_a_newer_or_damaged_program_is_refused(tmp_path):
    for at, word in ((9, "format version 257"), (2000, "damaged")):
        raw = bytearray(STORED.read_bytes())
        raw[at] += 1
        (tmp_path / "program").write_bytes(raw)
        refused(run(model="program"), word)


@pytest.mark.parametrize(
    ("frames", "word"),
    [
        (FRAMES[:0], "no frames"),
        (FRAMES[:, :, :4], "(frames, 3, 6, 5)"),
        (np.moveaxis(FRAMES, 1, -1), "channels come last"),
        (np.where(FRAMES > 0.9, np.nan, FRAMES), "nan at"),
        (FRAMES.astype(float) * 1e300, "beyond float32"),
        (FRAMES.astype(str), "real numbers"),
        (FRAMES.astype(object), "numpy.save"),
    ],
)
def test_bad_frames_are_refused(frames, word):
    np.save("bad.npy", frames)
    refused(run(frames="bad.npy"), "bad.npy", word)
    refused(run("--calibration", "bad.npy"), "bad.npy", word)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (["--set", "pes=7"], "pes"),
        (["--set", "colour=red"], "colour"),
        (["--set", "data_bits=512"], "data_bits"),
        (["--preset", "vast"], "vast"),
        (["--plot", "c.txt"], ".png"),
        (["--stall", "1"], "stall"),
        (["--output", "x.npy"], "also an input"),
    ],
)
def test_bad_options_are_refused(options, word):
    refused(run(*options), word)


def test_models_that_cannot_run_are_refused():
    refused(run(model="missing.onnx"), "missing.onnx")
    refused(kiwicha("dla", "compile", "model.onnx", "-o", "y.npz"), "--calibration")
    for build, word in (
        (lambda net, x: net.Frobnicate(x), "Frobnicate"),
        (lambda net, x: net.Conv(x, np.full((2, 3, 1, 1), np.nan), name="first"), "first"),
        (lambda net, x: net.Resize(x, "", [1.0, 1.0, 9000.0, 9000.0]), "limit"),
        (lambda net, x: net.Relu("nowhere"), "nowhere"),
    ):
        net = Net()
        save(net, build(net, net.input([1, 3, 6, 5])))
        refused(run("--calibration", "x.npy"), word)


@pytest.mark.parametrize("name", [b"Conv", b"first", b"strides"])
def test_a_name_that_is_not_text_is_refused(name, tmp_path):
    net = Net()
    save(net, net.Conv(net.input([1, 3, 6, 5]), np.ones((2, 3, 1, 1)), name="first", strides=[1, 1]))
    file = tmp_path / "model.onnx"
    file.write_bytes(file.read_bytes().replace(name, name[:-1] + b"\xe9"))
    refused(run("--calibration", "x.npy"), "model.onnx", "UTF-8")


def test_an_opset_that_is_too_old_is_refused():
    refused(run(model=shared("models/mnist/opset1.onnx")), "opset 7")


@pytest.mark.parametrize(
    "write",
    [
        lambda: np.save("in.npy", FRAMES.astype(np.float64)),
        lambda: np.save("in.npy", FRAMES.astype(np.float16)),
        lambda: np.save("in.npy", np.asfortranarray(FRAMES.astype(">f4"))),
        lambda: np.save("in.npy", FRAMES[0]),
        lambda: np.savez_compressed("in.npz", anything=FRAMES),
        lambda: np.savez("in.npz", label=[1], x=FRAMES),
        lambda: np.savez("in.npz", frames=FRAMES, notes={"run": 7}),
        lambda: np.savetxt("in.csv", FRAMES.reshape(5, -1), delimiter=","),
        lambda: write_hdf5("in.h5", {"run/images": FRAMES, "run/labels": np.arange(5)}),
        lambda: PICTURES[0].save("in.PNG"),
        lambda: PICTURES[0].convert("RGBA").save("in.png"),
        lambda: PICTURES[0].save("in.jfif", quality=100, subsampling=0),
    ],
)
def test_inputs_as_people_have_them(write, tmp_path):
    write()
    assert run("--calibration", "x.npy", frames=next(tmp_path.glob("in.*"))).status == 0
    result = np.load("y.npz")["y"]
    assert np.allclose(result, TRUTH[: len(result)], atol=0.02)


def test_each_page_of_a_picture_is_a_frame():
    PICTURES[0].save("stack.tif", save_all=True, append_images=PICTURES[1:4])
    PICTURES[4].save("last.png")
    assert run("--input", "last.png", "--device", "reference", frames="stack.tif").status == 0
    assert np.allclose(np.load("y.npz")["y"], TRUTH, atol=0.02)


def test_ink_on_a_transparent_ground_is_refused():
    ink = Image.new("RGBA", PICTURES[0].size)
    ink.putalpha(PICTURES[0].convert("L"))
    ink.save("ink.png")
    refused(run(frames="ink.png"), "ink.png", "alpha channel")


def test_several_inputs_and_outputs_in_float16_with_a_declared_batch():
    net = Net()
    a, b = (net.input([4, 2, 3], name, np.float16) for name in "ab")
    flat = net.Reshape(net.Add(a, b, name="sum/0"), [4, 6])
    save(net, "sum/0", net.MatMul(flat, np.eye(6, dtype=np.float16)[::-1], name="file"))
    values = np.arange(18.0).reshape(3, 2, 3)
    np.savez("x.npz", a=values)
    refused(run(frames="x.npz"), "'b'")
    np.savez("x.npz", a=values, b=-2 * values)
    assert run(frames="x.npz").json["host_ops"] == []
    result = np.load("y.npz")
    assert result["file"].dtype == np.float16
    assert np.array_equal(result["sum/0"], -values)
    assert np.array_equal(result["file"], -values.reshape(3, 6)[:, ::-1])


def test_external_weights_load_from_the_models_folder_only(tmp_path):
    (tmp_path / "inner").mkdir()
    onnx.save(
        onnx.load("model.onnx"),
        "inner/m.onnx",
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    model = onnx.load("inner/m.onnx", load_external_data=False)
    shutil.copy("inner/w.bin", "w.bin")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../w.bin"
    (tmp_path / "inner/outside.onnx").write_bytes(model.SerializeToString())
    refused(run(model="inner/outside.onnx"), "own folder")
    assert run(model="inner/m.onnx").status == 0
    assert np.allclose(np.load("y.npz")["y"], TRUTH, atol=0.01)


def test_the_host_runs_what_the_core_cannot():
    net = Net()
    x = net.LpNormalization(net.conv(net.input([1, 3, 6, 5]), 4, 3, 1, 1), axis=1, name="odd")
    model = save(net, net.conv(x, 2, 4, 3, 3, name="y"))
    places = kiwicha("dla", "inspect", "model.onnx", "--json").json["nodes"]
    assert [place["on_host"] for place in places] == [False, True, False]
    refused(run("--no-host"), "LpNormalization node 'odd'")
    outcome = run()
    assert outcome.json["host_ops"] == ["LpNormalization"]
    assert outcome.json["host_share"] == 120 / (360 + 120 + 864)
    assert "'odd'" in outcome.stderr
    assert "480 more bytes" in outcome.stderr
    assert snr_db(float_outputs(model, FRAMES)["y"], np.load("y.npz")["y"]) > 35


def compiled():
    assert kiwicha("dla", "compile", "model.onnx", "-o", "p", "--calibration", "x.npy").status == 0
    return "p"


def with_loud_frames():
    """Frames 1 and 3 of `far.npy` are far beyond the calibration. Returns the right results."""
    np.save("far.npy", far := FRAMES * np.float32([1, 50, 1, -50, 1]).reshape(5, 1, 1, 1))
    net = Net()
    x = net.Relu(net.conv(net.input([1, 3, 6, 5]), 8, 3, 3, 3))
    return float_outputs(save(net, net.MatMul(net.Flatten(x), net.weights(96, 4), name="dense")), far)[
        "dense"
    ]


@pytest.mark.parametrize("options", [("--device", "reference"), ("--batch", "2")])
def test_the_float_model_computes_the_frames_beyond_the_program(options):
    truth = with_loud_frames()
    for model, more in (
        ("model.onnx", ("--calibration", "x.npy")),
        (compiled(), ("--float-model", "model.onnx")),
    ):
        outcome = run(*more, *options, "--check", model=model, frames="far.npy")
        assert (outcome.json["host_frames"], outcome.json["jobs"]) == ([1, 3], 1)
        assert outcome.json["check_snr_db"] > 20
        assert "frame 1 of far.npy is beyond the program" in outcome.stderr
        assert np.array_equal(np.load("y.npz")["dense"][[1, 3]], truth[[1, 3]])
    ordinary = run("--calibration", "x.npy", *options)
    assert ordinary.json["host_frames"] == [] and "warning" not in ordinary.stderr


def test_without_the_float_model_the_run_is_refused_unless_the_loss_is_accepted(tmp_path):
    truth, words = with_loud_frames(), ("frame 1 of far.npy", "So is frame 3", "accuracy", "--accept-loss")
    refused(run("--plot", "c.png", model=compiled(), frames="far.npy"), *words)
    assert not (tmp_path / "c.png").exists()
    reference = "--device", "reference"
    refused(run("--calibration", "x.npy", "--no-host", *reference, frames="far.npy"), *words)
    refused(run("--float-model", "model.onnx", "--no-host", *reference, model="p", frames="far.npy"), *words)
    report = run("--accept-loss", model="p", frames="far.npy").json
    assert report["host_frames"] == [] and report["saturated"] > 0
    assert snr_db(truth[1], np.load("y.npz")["dense"][1]) < 3


@pytest.mark.long
def test_a_refused_run_leaves_an_earlier_trace(tmp_path):
    with_loud_frames()
    (tmp_path / "t.vcd").write_text("earlier")
    refused(run("--trace", "t.vcd", model=compiled(), frames="far.npy"), "accuracy")
    assert (tmp_path / "t.vcd").read_text() == "earlier"
    assert run("--trace", "t.vcd", model="p").status == 0
    assert "$timescale" in (tmp_path / "t.vcd").read_text()


def test_options_that_do_not_suit_a_program_are_refused():
    refused(run("--headroom", "10", model=compiled()), "--headroom", "already compiled")
    refused(run("--check", model="p"), "--float-model")
    net = Net()
    onnx.save(net.model(net.Relu(net.input([1, 3, 6, 5]), name="other")), "other.onnx")
    refused(run("--float-model", "other.onnx", model="p"), "other.onnx", "compiled from")


def test_poor_results_that_no_cure_may_mend_are_refused_unless_accepted(tmp_path):
    net = Net()
    twins = np.array([[1, 1, 1], [1, 1, 1.05]])[..., None, None]
    x = net.Conv(net.input([1, 3, 6, 5]), twins, name="twins")
    save(net, net.Conv(x, np.array([1, -1.0]).reshape(1, 2, 1, 1), name="y"))
    options = "--set", "activation_bits=8", "--calibration", "x.npy", "--no-host"
    refused(run(*options, "--device", "reference"), "accuracy", "--accept-loss")
    refused(kiwicha("dla", "compile", "model.onnx", "-o", "y.npz", *options), "accuracy")
    assert kiwicha("dla", "compile", "model.onnx", "-o", "p", *options, "--accept-loss").status == 0
    assert run(*options, "--device", "reference", "--accept-loss").json["host_ops"] == []


def test_headroom_keeps_loud_frames_on_the_core():
    truth, options = with_loud_frames(), ("--calibration", "x.npy", "--device", "reference", "--no-host")
    assert run(*options, "--headroom", "100", frames="far.npy").json["host_frames"] == []
    assert min(map(snr_db, truth, np.load("y.npz")["dense"])) > 25
    for bad in "0.5", "nan", "1e9":
        run(*options, "--headroom", bad).assert_refused("headroom")


def test_check_holds_a_runs_own_frames_to_the_float_model():
    options = "--check", "--device", "reference", "--float-model", "model.onnx", "--accept-loss"
    with_loud_frames()
    refused(run(*options, model=compiled(), frames="far.npy"), "far.npy", "poor accuracy")
    assert run(*options, model="p").json["check_snr_db"] > 20


def test_on_host_pins_a_node():
    refused(run("--on-host", "dense", "--no-host"), "pinned")
    refused(run("--on-host", "nothing"), "no node or operator 'nothing'")
    assert run("--on-host", "dense", "--device", "reference").json["host_ops"] == ["Gemm", "Softmax"]
    places = kiwicha("dla", "inspect", "model.onnx", "--on-host", "Conv", "--json").json
    assert places["nodes"][0]["reason"] == "it is pinned there"


def test_the_c_example_equals_python(tmp_path):
    assert kiwicha("dla", "library", "-o", "lib").status == 0
    sources = [ROOT / "examples/dla/classify.c", *(tmp_path / "lib").glob("*.c")]
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Ilib"]
    subprocess.run(["cc", *flags, *sources, "-ldl", "-lm", "-o", "classify"], check=True)
    assert kiwicha("dla", "compile", "model.onnx", "-o", "p", "--calibration", "x.npy").status == 0
    FRAMES.tofile("frames")

    def classify():
        return subprocess.run(
            ["./classify", "lib/kiwicha_dla.so", "p", "frames", "out"], capture_output=True, text=True
        )

    classes, cycles = np.array(re.findall(r"class (\d) in (\d+) cycles", classify().stdout), int).T
    assert np.array_equal(classes, TRUTH.argmax(axis=1))
    # The DRAM's refreshes fall at other times.
    assert cycles.mean() == pytest.approx(run(model="p").json["cycles"], rel=0.03)
    assert np.allclose(np.fromfile("out", "f4"), np.load("y.npz")["y"].ravel(), atol=1e-6)
    (FRAMES * 50).tofile("frames")
    assert "frame 0" in (loud := classify()).stderr and loud.returncode == 2
    FRAMES.tofile("frames")
    (tmp_path / "p").write_bytes((tmp_path / "p").read_bytes()[:-9])
    assert classify().returncode == 1

    shutil.copy(STORED, "p")
    assert "kiwicha dla upgrade" in classify().stderr
    assert kiwicha("dla", "upgrade", STORED, "-o", "p").status == 0
    assert classify().returncode == 0
    assert run(model=STORED).status == 0
    assert np.allclose(np.fromfile("out", "f4"), np.load("y.npz")["y"].ravel(), atol=1e-6)
