"""Each frame is judged as it runs: it is right, or the float model computes it, or the run is refused."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.models.builder import Net
from bench.models.compare import float_outputs, through_file
from bench.models.from_c import judged_from_c
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.sw.device import open_device
from kiwicha.sw.dla import BeyondError, Program, Runner, compile_model
from kiwicha.sw.net.beyond import search_fainter
from kiwicha.sw.net.onnx import read_graph, read_model
from kiwicha.sw.net.onnx.specialize import float_model, specialize_for
from kiwicha.sw.net.quantize import snr_db
from kiwicha.sw.net.typical import Typical, frames_snr_db
from tests.support import shared
from tests.sw.dla.stored_models import FOLDER

EPSILON = np.float32(1e-6)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def built(build, calibration, **options):
    """The model, and its program as it opens from a file."""
    net = Net()
    model = net.model(build(net, net.input([1, *calibration.shape[1:]])))
    return model, through_file(compile_model(model, calibration, **options))[0]


def trained(folder, file="float.onnx"):
    return read_model(shared(f"models/{folder}/{file}")), np.load(shared(f"models/{folder}/samples.npz"))


def without_limits(program):
    """As a file of version 2 holds it."""
    return dataclasses.replace(program, _network=dataclasses.replace(program._network, limits=None))


def beyond(program, frames):
    try:
        Runner(program, "reference").run(frames)
    except BeyondError as error:
        assert "accuracy" in str(error) and f"frame {min(error.frames)} of" in str(error)
        return sorted(error.frames)
    return []


def right_or_refused(model, program, frames, least_db=20):
    """Returns the frames that are refused. With the float model, every frame must be right."""
    (truth,), refused = float_outputs(model, frames).values(), beyond(program, frames)
    (cores,) = Runner(program, "reference", accept_loss=True).run(frames).outputs.values()
    result = Runner(program, "reference", float_model=model).run(frames)
    (mended,) = result.outputs.values()
    assert set(refused) <= set(result.host_frames)
    for at in range(len(frames)):
        expected = truth[at] if at in result.host_frames else cores[at]
        assert np.allclose(mended[at], expected, 1e-4, 1e-5 * np.nan_to_num(abs(expected)).max(), True)
        assert at in refused or snr_db(truth[at], cores[at]) >= least_db, f"frame {at} is wrong"
    return refused


def dense(net, x):
    return net.MatMul(net.Relu(net.MatMul(x, net.weights(16, 16))), net.weights(16, 16))


def mean_square(net, x):
    return net.Add(net.ReduceMean(net.Mul(x, x), axes=[-1]), EPSILON)


def centred(net, x):
    return net.Sub(x, net.ReduceMean(x, axes=[-1]))


NORMS = {
    "divided": lambda n, x: n.Div(x, n.Sqrt(mean_square(n, x))),
    "reciprocal": lambda n, x: n.Mul(x, n.Reciprocal(n.Sqrt(mean_square(n, x)))),
    "power": lambda n, x: n.Mul(x, n.Pow(mean_square(n, x), np.float32(-0.5))),
    "logarithm": lambda n, x: n.Log(mean_square(n, x)),
    "by the mean magnitude": lambda n, x: n.Div(x, n.Add(n.ReduceMean(n.Abs(x), axes=[-1]), EPSILON)),
    "layer norm": lambda n, x: n.Div(d := centred(n, x), n.Sqrt(mean_square(n, d))),
    "between layers": lambda n, x: dense(n, n.Div(h := dense(n, x), n.Sqrt(mean_square(n, h)))),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_on_frames_and_rows_of_sizes_that_the_calibration_lacks(name):
    model, program = built(NORMS[name], normal(32, 6, 16))
    unseen = normal(4, 6, 16, seed=1)
    assert right_or_refused(model, program, unseen) == []
    gains = np.float32([10, 2, 0.3, 0.1, 0.01, 1e-4, 0])
    whole = np.concatenate([unseen * gain for gain in gains])
    one_row = np.concatenate([unseen * np.float32([1, 1, gain, 1, 1, 1])[:, None] for gain in gains])
    for each in program, without_limits(program):
        assert right_or_refused(model, each, whole[:20] if each is not program else whole)
        assert right_or_refused(model, each, one_row)


def test_anomalies_are_beyond_a_program_unless_it_has_the_headroom():
    model, samples = trained("anomaly")
    program = compile_model(model, samples["x"][:64])
    assert 2 in right_or_refused(model, program, samples["anomalies"], 26)
    roomy, frames = (
        compile_model(model, samples["x"][:64], headroom=30),
        np.concatenate(list(samples.values())),
    )
    result = Runner(through_file(roomy)[0], "reference", float_model=model).run(frames)
    assert result.host_frames == []
    assert np.allclose(*result.outputs.values(), *float_outputs(model, frames).values(), rtol=0.05)


@pytest.mark.parametrize("folder", ["jet-mlp", "deep-sets", "mnist"])
def test_inputs_ten_times_as_large_keep_their_classes(folder):
    model, samples = trained(folder)
    program, loud = compile_model(model, samples["x"][:64]), samples["x"][64:96] * 10
    assert right_or_refused(model, program, loud)
    (scores,) = Runner(program, "reference", float_model=model).run(loud).outputs.values()
    assert np.array_equal(
        scores.argmax(axis=1), next(iter(float_outputs(model, loud).values())).argmax(axis=1)
    )


def test_one_quiet_frame_among_loud_ones():
    model, samples = trained("mnist")
    program, frames = compile_model(model, samples["x"][:50] * 255), samples["x"][50:60] * 255
    frames[3] /= 65025
    frames[7] /= 255  # as a PNG is read
    assert right_or_refused(model, program, frames) == [3, 7]
    assert beyond(without_limits(program), frames) == [3]
    # The core's scores for a blank frame are within a step of the truth, but hold nothing of it.
    frames[[0, 1]] = 0
    assert beyond(program, frames) == [3, 7]
    assert Runner(program, "reference", float_model=model).run(frames).host_frames == [0, 1, 3, 7]


def test_an_open_input_of_a_quantised_model_is_not_guessed():
    model, samples = trained("qonnx-jets", "model.onnx")
    program, loud = through_file(compile_model(model))[0], samples["x"] * 50
    fixed, frames = specialize_for(read_graph(model), loud, "the input")
    oracle, ((name, each),) = float_model(fixed.graph, list(fixed.graph.outputs)), frames.items()
    classes = np.array([next(iter(oracle({name: frame}).values())).argmax() for frame in each])
    (cores,) = Runner(program, "reference", accept_loss=True).run(loud).outputs.values()
    assert set(np.flatnonzero(cores.argmax(axis=1) != classes)) <= set(beyond(program, loud))
    (mended,) = Runner(program, "reference", float_model=model).run(loud).outputs.values()
    assert np.array_equal(mended.argmax(axis=1), classes)
    assert beyond(program, samples["x"]) == []
    # The guess may as well be too wide.
    assert beyond(program, samples["x"][:2] * np.float32([[1], [1e-3]])) == [1]


def test_one_hot_pixel_does_not_hide_in_a_large_picture():
    model, program = built(lambda n, x: n.conv(x, 2, 1, 3, 3), normal(4, 1, 200, 200))
    frames = normal(2, 1, 200, 200, seed=1)
    frames[1, 0, 100, 100] = 25
    assert right_or_refused(model, program, frames) == [1]


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.Tanh(x),
        lambda n, x: n.Clip(x, np.float32(-1), np.float32(1)),
        lambda n, x: n.MatMul(x, np.eye(16, dtype=np.float32)[:, 1:]),
        lambda n, x: n.Relu(n.Neg(x)),
    ],
    ids=["flat", "the model's clip", "unused", "cut off"],
)
def test_a_clip_that_changes_nothing_is_no_fault(build):
    model, program = built(build, normal(32, 16) * 4)
    frames = normal(3, 16, seed=1) * 4
    frames[:, 0] = 500
    assert right_or_refused(model, program, frames) == []


def test_a_quantised_models_own_grid_may_clip():
    def build(net, x):
        grid = np.float32(0.02), np.int8(0)
        x = net.DequantizeLinear(net.QuantizeLinear(x, *grid), *grid)
        weights = net.DequantizeLinear(net.rng.integers(-127, 128, (16, 8), np.int8), np.float32(0.01))
        return net.DequantizeLinear(net.QuantizeLinear(net.MatMul(x, weights), *grid), *grid)

    model, program = built(build, normal(8, 16))
    frames = np.concatenate([normal(2, 16) * gain for gain in (100, 1e-4, 0)])
    assert right_or_refused(model, program, frames) == []
    with open_device(DlaCore, program.config) as device:
        assert judged_from_c(program, through_file(program)[1], frames, device)[:2] == ("", [])


@pytest.mark.parametrize("build", [dense, NORMS["layer norm"], lambda n, x: n.Add(dense(n, x), n.bias(16))])
def test_a_blank_frame_is_ordinary(build):
    model, program = built(build, normal(32, 16) + 1)
    for each in program, without_limits(program):
        result = Runner(each, "reference", float_model=model).run(np.zeros((1, 16)))
        assert result.host_frames == []


def test_a_frame_of_one_value_may_be_near_zero():
    _, program = built(lambda n, x: n.MatMul(x, n.weights(1, 4)), normal(16, 1))
    for each in program, without_limits(program):
        assert beyond(each, normal(5000, 1, seed=1)) == []


def test_one_faint_input_beside_another_that_carries_the_result():
    net = Net()
    a, b = (net.MatMul(net.input([1, 16], name), net.weights(16, 16)) for name in "ab")
    frames = {"a": normal(32, 16), "b": normal(32, 16, seed=1) * 3}
    program = compile_model(net.model(net.Add(a, b)), frames)
    gains = {"a": np.float32([[1], [1e-5], [1], [1e-5]]), "b": np.float32([[1], [1], [1e-5], [1e-5]])}
    assert beyond(program, {name: array[:4] * gains[name] for name, array in frames.items()}) == [3]


def test_nan_on_the_way_to_the_core_spoils_only_its_own_frame():
    calibration = np.abs(normal(32, 16)) + 1
    model, program = built(lambda n, x: dense(n, n.Log(x, name="log")), calibration, on_host=["log"])
    frames = calibration[:3].copy()
    frames[1, 5] = -1
    assert right_or_refused(model, program, frames) == [1]


def test_a_frame_may_be_too_loud_for_a_table_without_saturating():
    # The wave is slow over the calibration, and too quick for the table's entries a little beyond it.
    def build(net, x):
        return net.Sin(net.Pow(x, np.float32(12)))

    model, program = built(build, np.random.default_rng(0).uniform(0, 1, (32, 16)).astype("f4"))
    frames = np.linspace([0.1, 1.7], [0.9, 1.9], 16, dtype="f4").T
    assert right_or_refused(model, program, frames) == [1]
    with open_device(DlaCore, program.config) as device:
        assert Runner(program, device, accept_loss=True).run(frames).layers[0].saturated == 0
        assert judged_from_c(program, through_file(program)[1], frames, device)[1] == [1]


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("limits", [True, False], ids=["today's", "an older file"])
def test_the_verilog_and_the_c_library_find_the_same_frames(batch, limits):
    def build(net, x):
        return net.Mul(h := dense(net, x), h)

    model, program = built(build, normal(32, 16), batch=batch)
    program = program if limits else without_limits(program)
    frames = normal(11, 16, seed=1)
    frames[[2, 4, 7]] *= np.float32([[100], [1e-4], [0]])
    # These fit the input's range, and saturate only inside.
    frames[[5, 9]] = np.sign(frames[[5, 9]]) * program._network.tensors[0].scale * 32000
    with open_device(DlaCore, program.config) as device:
        result = Runner(program, device, float_model=model).run(frames)
        message, from_c, (outputs,) = judged_from_c(program, through_file(program)[1], frames, device)
        assert judged_from_c(program, through_file(program)[1], frames[[0, 7, 1]], device)[:2] == ("", [])
    assert result.host_frames == from_c == [2, 4, 5, 9]
    assert "beyond the program" in message
    kept = np.delete(np.arange(11), from_c)
    assert np.array_equal(outputs.reshape(11, -1)[kept], next(iter(result.outputs.values()))[kept])


def test_at_8_bits_frames_a_little_louder_than_the_calibration_are_ordinary():
    _, program = built(dense, normal(16, 16), config=DlaConfig(activation_bits=8))
    frames = normal(40, 16, seed=1)
    assert any(layer.saturated for layer in Runner(program, "reference").run(frames).layers)
    assert program._network.limits.harmless > 0
    assert len(beyond(program, frames * 5)) > 35


@pytest.mark.parametrize("version", [1, 2])
def test_programs_of_earlier_releases_judge_their_frames(version):
    with np.load(FOLDER / f"{version}/frames.npz") as stored:
        frames = stored["skip.x"] * np.float32([1, 30, 1]).reshape(3, 1, 1, 1)
    assert beyond(Program.load(FOLDER / f"{version}/skip.program"), frames) == [1]


@pytest.mark.parametrize(
    ("folder", "known"),
    [
        *((name, 64) for name in ("anomaly", "jet-mlp", "deep-sets", "lstm", "mnist", "autoencoder")),
        *(
            pytest.param(name, known, marks=pytest.mark.long)
            for name, known in (
                ("interaction-network", 64),
                ("jet-transformer", 64),
                ("dscnn", 50),
                ("resnet8", 20),
                ("3dgan-discriminator", 8),
                ("3dgan-generator", 8),
            )
        ),
    ],
)
def test_trained_models_keep_all_their_own_frames_on_the_core(folder, known):
    model, samples = trained(folder)
    program = compile_model(model, samples["x"][:known])
    assert Runner(program, "reference", float_model=model).run(samples["x"]).host_frames == []
    assert beyond(without_limits(program), samples["x"]) == []


@given(st.integers(0, 20), st.sampled_from([2, 4]))
def test_the_search_finds_the_last_right_gain(halvings, stride):
    found = search_fainter(lambda gain: gain >= 2.0**-halvings, 2.0**-21, stride)
    assert found == 2.0 ** -max(halvings, 2)
    assert search_fainter(lambda gain: True, 2.0**-halvings, stride) is None


@given(st.integers(0, 3), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_no_channels_unit_or_offset_hides_an_error(channel, unit, offset):
    def measured(units, offsets):
        truths = (normal(5, 1, 4, 100).astype(float) + offsets) * units
        result = truths[0] + (np.arange(4) == channel)[:, None] * units
        return frames_snr_db([{"y": truths[0]}], [{"y": result}], {"y": Typical.of(truths)}, faint=False)

    others = (np.arange(4) != channel)[:, None]
    assert measured(np.where(others, unit, 1), others * offset) < 8
