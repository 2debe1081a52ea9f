"""Norms with each frame's own statistics, and Resize that interpolates, on the core."""

import numpy as np
import pytest

from bench.models import modern
from bench.models.compare import float_outputs, run_both
from bench.models.modern import group_norm, mean, written_norm
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import compile_model
from kiwicha.sw.net.quantize import snr_db
from tests.sw.dla.helpers import normal, on_reference

IMAGES = normal(8, 12, 6, 10)


def affine(net, *shape):
    return net.rng.uniform(0.5, 2, shape), net.rng.normal(0, 1, shape)


def instance(net, x):
    return net.InstanceNormalization(x, *affine(net, 12))


def keras_norm(net, x):
    """tf2onnx's form: `x * factor + (shift - mean * factor)`."""
    (gain, shift), middle = affine(net, 12, 1, 1), net.GlobalAveragePool(x)
    deviations = net.Sub(x, middle)
    variance = net.GlobalAveragePool(net.Mul(deviations, deviations))
    factor = net.Mul(net.Reciprocal(net.Sqrt(net.Add(variance, 1e-3))), gain)
    return net.Add(net.Mul(x, factor), net.Sub(shift, net.Mul(middle, factor)))


def unbiased_norm(net, x):
    """From the mean square, with Bessel's correction and a mean that is taken twice."""
    variance = net.Sub(mean(net, net.Pow(x, 2.0), [1]), net.Pow(mean(net, x, [1]), 2.0))
    return net.Mul(net.Sub(x, mean(net, x, [1])), net.Pow(net.Add(net.Mul(variance, 12 / 11), 1e-5), -0.5))


def channels_last(net, x):
    return net.LayerNormalization(net.Transpose(net.Relu(x), perm=[0, 2, 3, 1]), *affine(net, 12))


def of_joined(net, x):
    return group_norm(net, net.Concat(net.Neg(net.Slice(x, [0], [3], [1])), net.Relu(x), axis=1), 15, 5, 2)


NORMS = {
    "InstanceNorm": (instance, 17),
    "GroupNorm as PyTorch writes it": (lambda n, x: group_norm(n, x, 12, 3, 2), 17),
    "GroupNorm of a concatenation": (of_joined, 17),
    "GroupNormalization": (lambda n, x: n.GroupNormalization(x, *affine(n, 12), num_groups=4), 21),
    "LayerNorm over the channels": (channels_last, 17),
    "LayerNorm over the width": (
        lambda n, x: n.LayerNormalization(n.conv(x, 12, 12, 1, 1), *affine(n, 10)),
        17,
    ),
    "LayerNorm over everything": (lambda n, x: n.LayerNormalization(x, *affine(n, 12, 6, 10), axis=1), 17),
    "LayerNorm of a vector": (lambda n, x: n.LayerNormalization(n.Flatten(x), *affine(n, 720)), 17),
    "written out over the channels": (lambda n, x: written_norm(n, x, [1]), 13),
    "written out over space": (lambda n, x: written_norm(n, n.Relu(x), [2, 3], 0.1), 18),
    "written out by Keras": (keras_norm, 13),
    "written out from the mean square": (unbiased_norm, 13),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_run_on_the_core(name):
    build, opset = NORMS[name]
    outcome = on_reference(build, IMAGES[:5], unseen=IMAGES[5:] * 1.5 + 0.3, opset=opset, allow_host=False)
    assert not outcome.accuracy_warnings
    assert snr_db(outcome.truth, outcome.result) > 40


def test_what_only_looks_like_a_norm_is_not_taken_for_one():
    def build(net, x):
        return net.Div(net.Sub(x, mean(net, x, [1])), net.Sqrt(mean(net, net.Mul(x, x), [1])))

    outcome = on_reference(build, IMAGES + 1)
    assert not any("Norm" in layer.ops for layer in outcome.program._network.layers)
    assert outcome.worst_db > 40


UNLIKE = {
    "frames": IMAGES * np.array([1, 0.3, 0.1, 0.03, 0.02, 1, 0, 2]).reshape(8, 1, 1, 1),
    "channels": IMAGES * np.logspace(-3, 3, 12).reshape(12, 1, 1),
    "offsets": IMAGES + np.logspace(0, 4, 12).reshape(12, 1, 1),
}


@pytest.mark.parametrize("unlike", UNLIKE)
def test_a_norm_takes_values_of_unlike_size(unlike):
    outcome = on_reference(instance, UNLIKE[unlike])
    assert not outcome.warnings
    assert min(outcome.worst_db, *map(snr_db, outcome.truth, outcome.result)) > 30


def test_a_layer_norm_takes_pixels_of_unlike_size():
    outcome = on_reference(channels_last, (IMAGES + 1) * np.logspace(-2, 0, 10))
    assert not outcome.warnings
    assert snr_db(outcome.truth[:, :, 0], outcome.result[:, :, 0]) > 30


def test_a_frame_too_faint_for_a_norm_is_reported():
    assert "beyond the program" in on_reference(instance, IMAGES, unseen=IMAGES[:1] / 100).warnings[-1]


def test_a_norm_at_eight_bits():
    outcome = on_reference(instance, IMAGES, config=DlaConfig(activation_bits=8), allow_host=False)
    assert outcome.worst_db > 25


def resized(amount, mapping="half_pixel", mode="linear", **options):
    def build(net, x):
        amounts = ([1.0, 1.0, *amount],) if isinstance(amount[0], float) else ("", [1, 3, *amount])
        return net.Resize(x, "", *amounts, mode=mode, coordinate_transformation_mode=mapping, **options)

    return build


RESIZES = {
    "1D": (resized([3.0]), (9,)),
    "2D by sizes": (resized([13, 4], "pytorch_half_pixel"), (5, 7)),
    "3D": (resized([2.0, 2.0, 1.5], "asymmetric"), (3, 4, 6)),
    "corners aligned": (resized([2.0, 2.0], "align_corners"), (5, 6)),
    "corners aligned, and long": (resized([2.0, 2.0], "align_corners"), (40, 50)),
    "from one pixel": (resized([4, 6]), (1, 1)),
    "shrinking with antialias": (resized([0.5, 0.25], antialias=1), (8, 16)),
    "cubic": (resized([2.0, 2.0], mode="cubic"), (6, 6)),
}


@pytest.mark.parametrize("name", RESIZES)
def test_resize_interpolates_on_the_core(name):
    build, sizes = RESIZES[name]
    x = normal(4, 3, *sizes) * np.array([100, 1, 0.01]).reshape(3, *[1] * len(sizes))
    outcome = on_reference(build, x, opset=19, allow_host=False)
    assert outcome.worst_db > 45
    assert np.array_equal(*run_both(outcome.program, x[:1]).outputs.values(), outcome.result[:1])


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_linear_resize_of_old_opsets(op, opset):
    outcome = on_reference(lambda n, x: getattr(n, op)(x, [1.0, 1, 2, 3], mode="linear"), IMAGES, opset=opset)
    assert not outcome.program.host_ops
    assert outcome.worst_db > 45


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        pytest.param(modern.unet_3d, (1, 16, 16, 16), marks=pytest.mark.long),
        (modern.convnext_block, (32, 14, 14)),
    ],
)
def test_whole_networks_run_from_python_and_from_c(model, shape):
    frames = normal(5, *shape).astype("f4")
    result = run_both(compile_model(model(), frames[:4], allow_host=False), frames[4:])
    assert snr_db(float_outputs(model(), frames[4:])["y"], result.outputs["y"]) >= 35
