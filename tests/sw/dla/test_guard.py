"""The guard acts: poor results are cured by wider weights or by the host, or else refused."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import check_unlike_graph, run_both, through_file, warnings_logged
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, check_outputs, compile_model
from kiwicha.sw.net.quantize import criteria
from kiwicha.sw.net.quantize.accuracy import Criterion, judge
from tests.support import shared
from tests.sw.dla.helpers import normal, on_reference


def wide_layers(program):
    return [layer.name for layer in program._network.layers if layer.ops == ("low bytes",)]


def cancelling(net, x):
    """The second layer's outputs differ by far less than its weights' steps, and the last subtracts them."""
    x = net.MatMul(x, net.weights(16, 16), name="first")
    weights = net.weights(16, 1) + net.weights(16, 2) * 0.01
    return net.MatMul(net.MatMul(x, weights, name="twins"), [[1.0], [-1.0]], name="head")


def test_only_the_layer_at_fault_gets_wider_weights_on_the_same_core():
    x = normal(64, 16)
    outcome = on_reference(cancelling, x, unseen=normal(16, 16, seed=1), allow_host=False)
    assert wide_layers(outcome.program) == ["twins"]
    assert outcome.program.config == DlaConfig()
    assert outcome.worst_db > 30
    assert "two bytes" in outcome.warnings[0]
    run_both(outcome.program, x[:2])


def twin_planes(net, x):
    weights = net.weights(1, 4, 3, 3) + net.weights(2, 4, 3, 3) * 0.01
    return net.Conv(x, weights, [0.5, 0.5], pads=[1] * 4, name="twins")


@pytest.mark.parametrize(
    "between",
    [
        lambda n, x: x,
        lambda n, x: n.Relu(x),
        lambda n, x: n.Mul(n.LeakyRelu(n.Mul(x, -3.0), alpha=0.2), 0.5),
        lambda n, x: n.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]),
        lambda n, x: n.Add(x, n.Conv("x", np.ones((2, 4, 1, 1)))),
    ],
)
def test_wide_weights_work_with_whatever_fuses_after_them(between):
    def build(net, x):
        return net.Conv(between(net, twin_planes(net, x)), [[[[1.0]], [[-1.0]]]])

    x = normal(8, 4, 6, 6)
    outcome = on_reference(build, x, allow_host=False)
    assert wide_layers(outcome.program) == ["twins"]
    assert outcome.worst_db > 25
    run_both(outcome.program, x[:1])


def test_accepting_the_loss_gives_the_quickest_program_and_says_so():
    outcome = on_reference(cancelling, normal(64, 16), accept_loss=True)
    assert not wide_layers(outcome.program)
    assert outcome.worst_db < 20
    assert outcome.accuracy_warnings


def hopeless(net, x):
    """No width of weights helps, since 16 bits cannot hold the difference between the twins."""
    twins = net.MatMul(
        net.MatMul(x, net.weights(16, 16), name="first"), net.weights(16, 1) + net.weights(16, 2) * 1e-4
    )
    return net.MatMul(twins, [[1.0], [-1.0]])


def test_the_host_takes_what_wider_weights_do_not_cure():
    outcome = on_reference(hopeless, normal(64, 16))
    assert outcome.program.host_ops == ["MatMul"]
    assert {layer.name for layer in outcome.program._network.layers} == {"first"}
    assert outcome.worst_db > 25


def test_without_the_host_it_is_refused_with_the_place_and_a_cure_that_was_tried():
    with pytest.raises(InputError, match=r"accuracy.*arises in layer.*leaving out --no-host cures it"):
        on_reference(hopeless, normal(64, 16), allow_host=False)


def test_eight_bit_activations_that_are_too_coarse_are_refused_with_the_wider_core():
    with pytest.raises(InputError, match=r"accuracy.*activation_bits=16 cures it"):
        on_reference(cancelling, normal(64, 16), allow_host=False, config=DlaConfig(activation_bits=8))


def test_the_trained_autoencoder_is_cured_on_the_core():
    model, frames = (
        shared("models/autoencoder/float.onnx"),
        np.load(shared("models/autoencoder/samples.npz"))["x"],
    )
    program = through_file(compile_model(model, frames, allow_host=False))[0]
    assert 0 < len(wide_layers(program)) < 10
    assert check_outputs(model, frames, Runner(program, "reference").run(frames).outputs) >= 15


def test_a_failed_check_raises():
    net, x = Net(), normal(64, 16).astype("f4")
    model = net.model(cancelling(net, net.input([1, 16])))
    with warnings_logged():
        outputs = Runner(compile_model(model, x, accept_loss=True), "reference").run(x).outputs
    with pytest.raises(InputError, match="poor accuracy"):
        check_outputs(model, x, outputs)


def test_results_too_large_to_keep_are_sampled_over_space(monkeypatch):
    monkeypatch.setattr(criteria, "_MOST_JUDGED", 200)
    images = normal(12, 4, 6, 6)
    assert not on_reference(lambda n, x: n.conv(x, 3, 4, 1, 1), images).warnings
    twins = np.array([[1, 0.7, 0.3, 0.9], [1, 0.7, 0.301, 0.9]])[..., None, None]
    assert on_reference(lambda n, x: n.Conv(n.Conv(x, twins), [[[[1.0]], [[-1.0]]]]), images).worst_db > 20


MOVES = {
    "a Gather and a Cast": lambda n, x: n.Cast(n.Gather(x, [0, 2], axis=1), to=7),
    "a Slice": lambda n, x: n.Slice(x, [0], [3], [1]),
    "a Concat and a Max": lambda n, x: n.Max(n.Concat(x, x, axis=1), 5.0),
    "a comparison": lambda n, x: n.Cast(n.Equal(n.Gather(x, [0], axis=1), 1023.0), to=1),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("peak", [1901, 7001, 30001, 5_000_001])
def test_whole_numbers_that_are_only_moved_or_compared_stay_whole(name, peak):
    x = np.random.default_rng(0).integers(0, peak, (12, 4)).astype("f4")
    x[:, 3], x[0, :2] = normal(12), (1023, peak)
    outcome = on_reference(MOVES[name], x)
    whole = (outcome.truth == np.rint(outcome.truth)).all(axis=0)
    assert whole.any()
    assert np.array_equal(outcome.result[:, whole], outcome.truth[:, whole])


@pytest.mark.parametrize("fill", [100, 1e8])
@pytest.mark.parametrize("masked", [0.3, 0.8])
def test_a_mask_hides_no_error_of_the_values_beside_it(fill, masked):
    hidden = np.random.default_rng(0).random((40, 1, 6)) < masked
    truth = normal(40, 1, 6) * 0.5 - fill * hidden
    assert not judge("y", truth, truth + 0.005, Criterion(axes=(-1,))).poor
    assert judge("y", truth, truth + 0.4, Criterion(axes=(-1,))).poor


def test_a_mask_on_the_output_of_a_network():
    net, weights = Net(), normal(8, 5)
    scores = net.MatMul(net.input([1, 8]), weights)
    model = net.model(net.Add(scores, net.Mul(net.Sub(net.input([1, 5], "mask"), 1.0), 1e8)))
    kept = normal(40, 5, seed=1) > -0.3
    frames = {"x": normal(40, 8).astype("f4"), "mask": kept.astype("f4")}
    (result,) = Runner(compile_model(model, frames), "reference").run(frames).outputs.values()
    assert np.abs(result - frames["x"] @ weights)[kept].max() < 0.1


@pytest.mark.parametrize("seed", [0, pytest.param(20, marks=pytest.mark.long)])
def test_random_graphs_of_unlike_sizes_are_all_right(seed):
    assert [check_unlike_graph(each) for each in range(seed, seed + 10)].count("none") >= 6


def test_a_pool_on_the_host_is_judged_by_its_channels_though_its_image_is_narrow():
    assert check_unlike_graph(1038) != "none"


def test_each_large_share_of_a_softmax_is_judged():
    assert check_unlike_graph(1599) != "none"


def test_a_padded_transposed_convolution_whose_size_onnx_infers_wrongly():
    assert check_unlike_graph(997) == "none"
