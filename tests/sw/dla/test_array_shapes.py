"""The Verilog equals the reference on every shape of PE array, with channels that fill no vector."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from bench.models.arrays import ARRAYS, check_ragged_graph
from bench.models.compare import run_both
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Program
from tests.sw.dla.helpers import assert_as_onnxruntime

QUICK = ("narrow", "paired")
MEDIUM = pytest.param(DlaConfig.preset("medium"), id="medium", marks=pytest.mark.long)


def padded_pool(net, x):
    return net.MaxPool(x, kernel_shape=[3, 3], pads=[1, 1, 1, 1])


def test_the_arrays_are_of_every_shape():
    shapes = {(np.sign(each.pes - each.vector_size), each.winograd) for each in ARRAYS.values()}
    assert shapes == set(itertools.product((-1, 0, 1), (False, True)))


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in ARRAYS]
)
def test_a_few_ragged_graphs(name):
    for seed in range(8):
        check_ragged_graph(seed, ARRAYS[name])


@pytest.mark.long
@pytest.mark.parametrize("name", ARRAYS)
def test_more_ragged_graphs(name):
    first = 100 * (1 + list(ARRAYS).index(name))
    for seed in range(first, first + 25):
        check_ragged_graph(seed, ARRAYS[name])


@pytest.mark.parametrize("seed", [216, 565])
def test_the_host_takes_a_view_that_the_core_cannot_copy(seed):
    check_ragged_graph(seed, ARRAYS["narrow"])


@pytest.mark.parametrize("config", [pytest.param(ARRAYS["narrow"], id="narrow"), MEDIUM])
class TestPaddedPoolOnShiftedChannels:
    """A group of PEs then reads several vectors, and the last group's last one lies in the next pixel."""

    def test_after_a_concat(self, config):
        def build(net, x):
            return padded_pool(net, net.Concat(net.conv(x, 5, 3, 1, 1), net.conv(x, 30, 3, 1, 1), axis=1))

        assert_as_onnxruntime(build, 3, 8, 8, config=config)

    def test_after_a_slice(self, config):
        def build(net, x):
            return padded_pool(net, net.Slice(net.conv(x, 40, 3, 1, 1), [2], [40], [1]))

        assert_as_onnxruntime(build, 3, 8, 8, config=config)


@pytest.mark.long
@pytest.mark.parametrize("channels", [20, 24, 40])
def test_a_padded_pool_on_more_pes_than_the_vector(channels):
    assert_as_onnxruntime(padded_pool, channels, 8, 8, config=DlaConfig.preset("board", pes=16))


@pytest.mark.long
def test_a_stored_program_with_such_a_pool():
    """It is the Concat above on `medium`, in format version 2. Its release got 94 values wrong."""
    program = Program.load(Path(__file__).with_name("padded_pool.program"))
    assert program.config == DlaConfig.preset("medium")
    run_both(program, np.random.default_rng(1).normal(size=(3, 3, 8, 8)).astype(np.float32))
