"""Frames that share a job give the bits that they give alone, in fewer cycles each."""

import numpy as np
import onnx
import pytest

from bench.models.builder import Net
from bench.models.compare import run_both
from kiwicha.hw.config import InputError
from kiwicha.sw.dla import Program, Runner, compile_model
from tests.support import kiwicha
from tests.sw.dla.stored_models import FOLDER, MODELS, build


def dense(declared=1):
    net = Net()
    x = net.Relu(net.MatMul(net.input([declared, 16]), net.weights(32, 16).T))
    return net.model(net.Softmax(net.MatMul(x, net.weights(5, 32).T), name="y")), net.weights(8, 16, terms=2)


@pytest.mark.parametrize("name", MODELS)
def test_a_whole_batch_and_a_short_one_give_the_bits_of_single_frames(name):
    model, frames = build(name)
    single = compile_model(model, frames)
    expected, found = Runner(single, "reference").run(frames), run_both(single.rescheduled(batch=2), frames)
    assert all(np.array_equal(found.outputs[port], values) for port, values in expected.outputs.items())


def test_figures_are_for_one_frame():
    model, frames = dense()
    alone, shared = (run_both(compile_model(model, frames, batch=batch), frames) for batch in (1, 8))
    program = compile_model(model, frames, batch=8)
    assert shared.cycles < alone.cycles / 2
    assert sum(sum(layer.cycles.values()) for layer in shared.layers) == pytest.approx(shared.cycles, abs=6)
    assert program.estimated_cycles == pytest.approx(run_both(program, frames, memory="dram").cycles, rel=0.2)
    assert run_both(program, frames[:4]).cycles == pytest.approx(2 * shared.cycles, abs=2)
    assert (program.batch, program.input_repeat) == (8, 1)


def test_the_command_line_keeps_a_programs_batch_or_takes_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, frames = dense(declared=4)
    onnx.save(model, "model.onnx")
    np.save("x.npy", frames)

    def run(model, *options):
        return kiwicha("dla", "run", model, "--input", "x.npy", "-o", "y.npz", "--json", *options)

    outcome, alone = run("model.onnx"), np.load("y.npz")["y"]
    assert "declares a batch of 4" in outcome.stderr
    assert "declares" not in run("model.onnx", "--batch", 1, "--device", "reference").stderr
    assert (
        kiwicha("dla", "compile", "model.onnx", "--calibration", "x.npy", "-o", "p", "--batch", 4).status == 0
    )
    reports = [outcome.json, run("p").json, run("p", "--batch", 8).json]
    assert [report["batch"] for report in reports] == [1, 4, 8]
    assert reports[0]["cycles"] > reports[1]["cycles"] > reports[2]["cycles"]
    assert np.array_equal(np.load("y.npz")["y"], alone)
    run("p", "--batch", 0).assert_refused("batch must be")
    assert kiwicha("dla", "upgrade", FOLDER / "1/skip.program", "-o", "p", "--batch", 3).status == 0
    assert Program.load("p").batch == 3


@pytest.mark.parametrize("batch", [0, -1, 2.0, 1 << 20])
def test_a_bad_batch_is_refused(batch):
    with pytest.raises(InputError, match="batch must be"):
        compile_model(*dense(), batch=batch)


def test_a_batch_too_large_for_the_host_is_refused_at_once():
    net = Net()
    model = net.model(net.Relu(net.input([1, 4, 128, 128])))
    with pytest.raises(InputError, match="lower the batch"):
        compile_model(model, net.weights(1, 4, 128, 128), batch=1 << 16)
