"""What PyTorch's exporters write. `bench/models/torch_forms.py` made the files in `pytorch`."""

from pathlib import Path

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.sequences import check_sequence_graph, tried
from kiwicha.sw.net.onnx import read_graph

FILES = sorted(Path(__file__).with_name("pytorch").glob("*.onnx"))
QUICK = ("sdpa-padded", "masked-mean", "rms-dynamo", "gru-cell-dynamo", "filled-twice-torchscript")


def frames_for(model):
    rng = np.random.default_rng(0)
    given = {"x": rng.normal(size=(36, 6, 8)), "mask": np.arange(6) < rng.integers(1, 7, (36, 1))}
    return {port.name: given[port.name].astype(port.dtype) for port in read_graph(model).inputs}


def steps_in_loops(program):
    return {layer.geometry.axes[1].count for layer in program._network.layers if layer.geometry.loop}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(each, id=each.stem, marks=[] if each.stem.startswith(QUICK) else pytest.mark.long)
        for each in FILES
    ],
)
def test_each_form_is_whole_on_the_core(path):
    trial = tried(path, frames_for(path), allow_host=False)
    assert not trial.program.host_ops
    assert trial.snr_db > 35
    assert not trial.beyond
    if "cell" in path.stem or path.stem == "rnn-dynamo":
        # The exporters fold the first step's state of zeros away, so that step is unlike the others.
        assert steps_in_loops(trial.program) == {5}


def written_gru(*, feeds_back=False, tied=True):
    """As papers have it: gates on the joined input and state, the reset before the product, and 1 - z."""
    net = Net()
    x, state = net.input([1, 6, 8]), net.input([1, 8], "h")
    weights = net.weights(3, 16, 8, terms=32)
    for step in range(6):
        given = net.Gather(x, step, axis=1)
        given = net.Mul(given, state) if feeds_back else given
        weights = weights if tied or step != 3 else weights * np.float32([1, 1, 0.5])[:, None, None]
        update, reset = (
            net.Sigmoid(net.MatMul(net.Concat(given, state, axis=1), each)) for each in weights[:2]
        )
        new = net.Tanh(net.MatMul(net.Concat(given, net.Mul(reset, state), axis=1), weights[2]))
        state = net.Add(net.Mul(net.Sub(1.0, update), state), net.Mul(update, new))
    rng = np.random.default_rng(1)
    frames = {"x": rng.normal(size=(36, 6, 8)).astype("f4"), "h": rng.uniform(-1, 1, (36, 8)).astype("f4")}
    return net.model(state), frames


@pytest.mark.parametrize(
    ("options", "steps"), [({}, {6}), ({"tied": False}, {3}), ({"feeds_back": True}, set())]
)
def test_only_steps_that_are_alike_and_wait_for_no_input_become_a_loop(options, steps):
    trial = tried(*written_gru(**options), allow_host=False)
    assert steps_in_loops(trial.program) == steps
    assert trial.snr_db > 35


@pytest.mark.parametrize("kind", [np.int64, np.int32, np.uint8, bool])
def test_a_mask_of_any_type_can_be_saved(kind):
    net, frames = Net(), frames_for(FILES[0])
    mask = net.Cast(net.Unsqueeze(net.input([1, 6], "mask", kind), [2]), to=1)
    model = net.model(net.Mul(net.MatMul(net.input([1, 6, 8]), net.weights(8, 8)), mask))
    assert tried(model, frames | {"mask": frames["mask"].astype(kind)}, allow_host=False).snr_db > 35


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_on_tokens(seed):
    check_sequence_graph(seed)
