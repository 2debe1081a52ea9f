"""Sound program files, for the fuzzers to spoil."""

import functools

import numpy as np

from bench.models.builder import Net
from bench.models.compare import through_file
from kiwicha.sw.dla import Program, compile_model
from tests.support import ROOT


@functools.cache
def sound_programs():
    """Two of today's version: the stored classifier, and a network with two inputs, two outputs, a table,
    a constant and a padded pool. Then the classifier in version 1."""
    net, rng = Net(), np.random.default_rng(0)
    a, b = net.input([1, 2, 4, 4], "a"), net.input([1, 2, 4, 4], "b")
    total = net.Tanh(net.conv(net.Mul(net.Add(a, b), net.weights(1, 2, 4, 4)), 4, 2, 1, 1))
    model = net.model(total, net.MaxPool(total, kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]))
    frames = {"a": rng.normal(size=(3, 2, 4, 4)), "b": rng.normal(size=(3, 2, 4, 4))}
    old = ROOT / "tests/sw/dla/format1.program"
    return through_file(Program.load(old))[1], through_file(compile_model(model, frames))[1], old.read_bytes()
