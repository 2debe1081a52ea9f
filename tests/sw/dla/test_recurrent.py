"""LSTM, GRU and RNN on the core."""

import dataclasses

import numpy as np
import onnx.reference
import pytest

from bench.models.builder import Net
from bench.models.compare import PRECISE, run_both
from bench.models.random_sequences import recurrent_weights
from bench.models.sequences import float_results, tried
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.dla.format.consistency import check_network
from kiwicha.sw.dla.lowering import Wishes
from kiwicha.sw.net.quantize import snr_db
from tests.support import shared

CELLS = {
    "LSTM": ("LSTM", {}),
    "GRU": ("GRU", {}),
    "GRU as PyTorch's": ("GRU", {"linear_before_reset": 1}),
    "RNN": ("RNN", {}),
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def sequences(kind, *, steps=5, batch=1, size=6, given=False, more=(), keep=slice(None), **attributes):
    """A model with one recurrent node, and its frames. With `given`, the initial states are inputs too."""
    net, directions = Net(), 1 + (attributes.get("direction") == "bidirectional")
    shapes = {"x": (steps, batch, 3)} | dict.fromkeys(
        "hc"[: given * (1 + (kind == "LSTM"))], (directions, batch, size)
    )
    x, *states = (net.Squeeze(net.input([1, *shape], name), [0]) for name, shape in shapes.items())
    weights = recurrent_weights(net, kind, 3, size, directions)
    results = getattr(net, kind)(
        x, *weights, *(more or ("", *states)), hidden_size=size, outputs=2 + (kind == "LSTM"), **attributes
    )
    frames = {name: normal(18, *shape, seed=at) / (1 + at) for at, (name, shape) in enumerate(shapes.items())}
    return net.model(*(net.Unsqueeze(each, [0]) for each in results[keep])), frames


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_gives_onnxruntimes_states(cell, direction):
    kind, attributes = CELLS[cell]
    model, frames = sequences(kind, batch=2, given=direction != "forward", direction=direction, **attributes)
    assert tried(model, frames, allow_host=False, config=PRECISE).snr_db > 60


@pytest.mark.long
@pytest.mark.parametrize("config", [DlaConfig(), PRECISE, DlaConfig.preset("medium")])
@pytest.mark.parametrize(("size", "batch"), [(1, 3), (21, 1), (40, 2)])
@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_on_the_verilog(cell, size, batch, config):
    kind, attributes = CELLS[cell]
    model, frames = sequences(
        kind, size=size, batch=batch, given=True, direction="bidirectional", **attributes
    )
    trial = tried(model, frames, allow_host=False, config=config)
    assert trial.snr_db > 35
    trial.on_verilog(stall=0.3)


def test_frames_share_a_job():
    trial = tried(*sequences("LSTM", direction="reverse"), batch=3)
    run_both(trial.program, trial.unseen, stall=0.2)


@pytest.mark.parametrize("keep", [slice(0, 1), slice(1, 2), slice(2, 3)])
def test_any_result_may_be_the_only_one(keep):
    model, frames = sequences("LSTM", keep=keep)
    node = next(node for node in model.graph.node if node.op_type == "LSTM")
    node.output[:] = [name * (at == keep.start) for at, name in enumerate(node.output)]
    assert tried(model, frames, allow_host=False).snr_db > 40


@pytest.mark.parametrize(
    ("kind", "activations"), [("LSTM", ["Sigmoid", "Relu", "Relu"]), ("RNN", ["Relu"]), ("RNN", ["Sigmoid"])]
)
def test_other_activations(kind, activations):
    assert tried(*sequences(kind, activations=activations), allow_host=False).snr_db > 35


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_the_batch_may_come_first(kind):
    """onnxruntime has no such layout, so ONNX's own evaluator is the oracle."""
    net, frames = Net(), {"x": normal(18, 5, 3), "h": normal(18, 1, 4, seed=1) / 2}
    x, state = (net.input([1, *values.shape[1:]], name) for name, values in frames.items())
    weights = recurrent_weights(net, kind, 3, 4)
    model = net.model(*getattr(net, kind)(x, *weights, "", state, hidden_size=4, layout=1, outputs=2))
    first = {name: values[:1] for name, values in frames.items()}
    outputs = Runner(compile_model(model, frames, allow_host=False), "reference").run(first).outputs
    for truth, result in zip(
        onnx.reference.ReferenceEvaluator(model).run(None, first), outputs.values(), strict=True
    ):
        assert result.shape == truth.shape
        assert snr_db(truth, result) > 40


def test_a_declared_batch_with_a_constant_state_runs_frame_by_frame():
    net = Net()
    x = net.Transpose(net.input([4, 5, 3]), perm=[1, 0, 2])
    _, state = net.GRU(
        x, *recurrent_weights(net, "GRU", 3, 6), "", np.full((1, 4, 6), 0.5), hidden_size=6, outputs=2
    )
    model, frames = net.model(net.Squeeze(state, [0])), normal(4, 5, 3)
    (result,) = Runner(compile_model(model, frames), "reference").run(frames[:3]).outputs.values()
    assert snr_db(onnx.reference.ReferenceEvaluator(model).run(None, {"x": frames})[0][:3], result) > 40


def test_calibration_may_have_another_length():
    model, frames = sequences("LSTM", keep=slice(1, 2))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "steps"
    longer = {"x": normal(3, 9, 1, 3, seed=5)}
    program = compile_model(model, frames, example=longer, allow_host=False)
    (result,), (truth,) = (
        Runner(program, "reference").run(longer).outputs.values(),
        float_results(model, longer).values(),
    )
    assert snr_db(truth[:, 0], result) > 40


ON_THE_HOST = {
    "a sequence that ends early": {"batch": 2, "more": [np.array([5, 3], np.int32)]},
    "peepholes": {"more": ["", "", "", normal(1, 18)]},
    "a clip": {"clip": 0.5},
    "coupled gates": {"input_forget": 1},
    "a softsign": {"activations": ["Sigmoid", "Softsign", "Tanh"]},
}


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_what_the_core_cannot_run_is_right_on_the_host(name):
    trial = tried(*sequences("LSTM", **ON_THE_HOST[name]))
    assert "LSTM" in trial.program.host_ops
    assert trial.snr_db > 100


def test_a_recurrence_can_be_pinned_to_the_host():
    assert "GRU" in tried(*sequences("GRU"), on_host=["GRU"]).program.host_ops


def test_a_longer_sequence_has_the_same_layers_and_one_table():
    short, long = (tried(*sequences("LSTM", steps=steps)) for steps in (4, 40))
    assert long.snr_db > 35
    assert len(long.program._network.layers) == len(short.program._network.layers)
    assert (
        len({layer.table.tobytes() for layer in long.program._network.layers if layer.table is not None}) == 1
    )


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_policy_runs_a_step_at_a_time(kind):
    """The state that it gave comes back as an input, and its errors do not pile up."""
    model, frames = sequences(kind, steps=1, given=True, keep=slice(1, None))
    runner = Runner(compile_model(model, frames, allow_host=False), "reference")
    ours = theirs = {name: 0 * values[:1] for name, values in frames.items()}
    for x in normal(40, 1, 1, 1, 3, seed=7):
        ours = dict(zip(frames, [x, *runner.run(ours | {"x": x}).outputs.values()], strict=True))
        results = [each[0] for each in float_results(model, theirs | {"x": x}).values()]
        theirs = dict(zip(frames, [x, *results], strict=True))
    assert snr_db(theirs["h"], ours["h"]) > 35


@pytest.mark.long
@pytest.mark.parametrize("cell", CELLS)
def test_weights_of_two_bytes(cell, monkeypatch):
    kind, attributes = CELLS[cell]
    model, frames = sequences(kind, **attributes)
    narrow = tried(model, frames)
    wide = {node.output[0] for node in model.graph.node}
    monkeypatch.setattr(
        "kiwicha.sw.dla.compiler.Wishes", lambda *args, **options: Wishes(*args, wide=wide, **options)
    )
    trial = tried(model, frames, allow_host=False)
    assert trial.snr_db > narrow.snr_db + 10
    trial.on_verilog()


def test_a_frame_that_overflows_a_step_is_beyond_the_program():
    model, frames = sequences("RNN", activations=["Relu"])
    runner = Runner(compile_model(model, frames), "reference")
    with pytest.raises(InputError, match="beyond"):
        runner.run(20 * frames["x"][:1])


@pytest.mark.parametrize("change", [{"count": 4}, {"origin": 2}, {"dilation": 2}])
def test_a_stored_loop_must_keep_inside_its_tensors(change):
    program = tried(*sequences("RNN")).program
    steps = list(program._network.steps)
    at = next(at for at, step in enumerate(steps) if getattr(step, "ops", ())[1:] == ("state",))
    depth, rows, width = steps[at].geometry.axes
    axes = depth, dataclasses.replace(rows, **change), width
    steps[at] = dataclasses.replace(steps[at], geometry=dataclasses.replace(steps[at].geometry, axes=axes))
    with pytest.raises(ValueError, match="bad loop"):
        check_network(program.config, dataclasses.replace(program._network, steps=tuple(steps)))


@pytest.mark.long
def test_the_trained_lstm_is_one_quick_job():
    frames = dict(np.load(shared("models/lstm/samples.npz")))
    trial = tried(
        shared("models/lstm/float.onnx"), frames, config=DlaConfig.preset("medium"), allow_host=False
    )
    cycles = trial.on_verilog(memory="dram").cycles
    assert trial.snr_db > 35
    assert len(trial.program._image.jobs) == 1
    assert cycles <= 25_000
    assert trial.program.estimated_cycles == pytest.approx(cycles, rel=0.05)
