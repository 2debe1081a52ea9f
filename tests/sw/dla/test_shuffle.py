"""Depthwise layers after a channel shuffle, as ShuffleNet has them."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import run_both
from kiwicha.sw.dla import compile_model
from tests.sw.dla.helpers import assert_as_onnxruntime

CHANNELS, SIDE = 48, 6


def shuffled(net, x):
    groups = net.Reshape(x, [1, 3, CHANNELS // 3, SIDE, SIDE])
    return net.Reshape(net.Transpose(groups, perm=[0, 2, 1, 3, 4]), [1, CHANNELS, SIDE, SIDE])


def depthwise(net, x, outputs=CHANNELS):
    return net.Conv(x, net.weights(outputs, 1, 3, 3), net.bias(outputs), group=CHANNELS, pads=[1] * 4)


FOLLOWERS = {
    "nothing": lambda n, y, x: y,
    "a norm and a PReLU": lambda n, y, x: n.PRelu(
        n.norm(y, CHANNELS), np.linspace(-1, 1, CHANNELS, dtype="f4").reshape(-1, 1, 1)
    ),
    "a grouped layer": lambda n, y, x: n.Conv(y, n.weights(12, CHANNELS // 3, 1, 1), group=3),
    "a sum with the input": lambda n, y, x: n.Add(y, x),
    "a join with the input": lambda n, y, x: n.conv(n.Concat(x, y, axis=1), 4, 2 * CHANNELS, 1, 1),
    "a product with a later layer": lambda n, y, x: n.Mul(y, depthwise(n, x)),
    "a gate": lambda n, y, x: n.Mul(y, n.Sigmoid(n.conv(n.GlobalAveragePool(y), CHANNELS, CHANNELS, 1, 1))),
    "LRN": lambda n, y, x: n.LRN(y, size=3, alpha=0.5),
    "InstanceNorm": lambda n, y, x: n.InstanceNormalization(y, 1 + n.bias(CHANNELS), n.bias(CHANNELS)),
    "a norm of groups": lambda n, y, x: n.InstanceNormalization(
        n.Reshape(y, [1, 4, -1]), 1 + n.bias(4), n.bias(4)
    ),
    "a dense layer": lambda n, y, x: n.Gemm(n.Flatten(y), n.weights(4, CHANNELS * SIDE**2), transB=1),
    "a pool": lambda n, y, x: n.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]),
    "two outputs of each channel": lambda n, y, x: depthwise(n, y, 2 * CHANNELS),
    "a transposed layer": lambda n, y, x: n.ConvTranspose(
        y, n.weights(CHANNELS, 1, 2, 2), group=CHANNELS, strides=[2, 2]
    ),
}


@pytest.mark.parametrize("follower", FOLLOWERS)
def test_channels_keep_their_meaning(follower):
    def graph(net, x):
        x = net.Relu(x)
        return FOLLOWERS[follower](net, depthwise(net, shuffled(net, x)), x)

    assert_as_onnxruntime(graph, CHANNELS, SIDE, SIDE)


def test_a_shuffled_tensor_is_added_to_a_plain_one_on_the_core():
    assert_as_onnxruntime(lambda n, x: n.Add(shuffled(n, depthwise(n, x)), x), CHANNELS, SIDE, SIDE)
    assert_as_onnxruntime(
        lambda n, x: n.Add(depthwise(n, x), shuffled(n, depthwise(n, x))), CHANNELS, SIDE, SIDE
    )


def test_a_shuffle_costs_a_depthwise_layer_no_cycle():
    def cycles(between):
        net, frames = Net(), np.random.default_rng(0).normal(size=(2, CHANNELS, SIDE, SIDE))
        x = between(net, net.Relu(net.input([1, CHANNELS, SIDE, SIDE])))
        return run_both(compile_model(net.model(depthwise(net, x)), frames), frames[:1]).cycles

    assert cycles(shuffled) == cycles(lambda net, x: x)
