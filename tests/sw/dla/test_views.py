"""A view's arithmetic and digits give the same bits in Python, from a saved file, and in C."""

import dataclasses

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import run_both
from kiwicha.sw.dla import Program, compile_model
from kiwicha.sw.dla.format.consistency import check_network
from kiwicha.sw.dla.format.native import OPERATIONS
from kiwicha.sw.dla.network import Fetch, Grid, Port, Tensor, View
from kiwicha.sw.dla.program import scheduled
from kiwicha.sw.net.arithmetic import ROUNDINGS, WITH_CONSTANT, apply_steps, step
from kiwicha.sw.progress import quiet

HALVES = np.arange(-12, 12, dtype=np.float32).reshape(3, 8) / 2


def with_views(fed, fetched, batch=1):
    """A Relu of 8 whole numbers, whose Feed has the steps `fed`. `fetched` makes outputs of its tensor."""
    net = Net()
    program = compile_model(net.model(net.Relu(net.input([1, 8]))), HALVES * 1000)
    feed, layer, _ = program._network.steps
    view = dataclasses.replace(feed.view, steps=fed, grid=Grid(1.0, 0, -32768, 32767))
    fetches = fetched(layer.geometry.target)
    network = dataclasses.replace(
        program._network,
        tensors=tuple(Tensor(each.shape) for each in program._network.tensors),
        steps=(dataclasses.replace(feed, view=view), layer, *fetches),
        outputs=tuple(Port(each.name, each.view.index.shape, each.dtype) for each in fetches),
    )
    return Program(program.config, network, scheduled(network, program.config, batch, quiet))


def test_every_operation_on_the_hosts_values_and_on_the_cores():
    assert set(OPERATIONS) == {*ROUNDINGS, *WITH_CONSTANT}
    index, constant = np.arange(8).reshape(1, 2, 4), np.array([[0.3], [-1.7]])
    steps = {op: (step("mul", np.arange(1, 5)), step(op, constant)) for op in OPERATIONS}

    def fetched(tensor):
        return [
            Fetch(View(source, index, steps=each), f"{source} {op}", "float32")
            for op, each in steps.items()
            for source in ("x", tensor)
        ] + [Fetch(View(tensor, index), "plain", "float32")]

    program = with_views((step("mul", 700.0), step("half_up"), step("min", 3000)), fetched, batch=2)
    outputs = run_both(program, HALVES).outputs
    tensor = program._network.layers[0].geometry.target
    for op, each in steps.items():
        assert np.array_equal(outputs[f"x {op}"], apply_steps(each, HALVES.reshape(3, 2, 4)))
        assert np.array_equal(outputs[f"{tensor} {op}"], apply_steps(each, outputs["plain"]))
    # The feed's own clip holds the largest values together.
    assert len(set(outputs["plain"][2, 1, 1:])) == 1 and outputs["plain"].max() > 0


def test_digits_join_before_the_steps():
    low, middle, high = np.array([[0, 3]]), np.array([[1, 4]]), np.array([[2, 5]])

    def fetched(tensor):
        view = View(tensor, low, digits=(middle, high))
        return [
            Fetch(View(tensor, np.arange(8)[None]), "plain", "float64"),
            Fetch(view, "sum", "float64"),
            Fetch(dataclasses.replace(view, steps=(step("div", 1e7),)), "whole", "int32"),
        ]

    outputs = run_both(with_views((step("mul", 10), step("add", 65)), fetched), HALVES).outputs
    digits = outputs["plain"][:, :6].reshape(3, 2, 3)
    assert digits.min() > 0
    assert np.array_equal(outputs["sum"], digits @ [1, 2**15, 2**30])
    assert np.array_equal(outputs["whole"], (np.float32(outputs["sum"]) / np.float32(1e7)).astype(int))


@pytest.mark.parametrize(
    "change",
    [
        {"steps": (step("sqrt"),)},
        {"steps": (step("mul", np.ones(3)),)},
        {"steps": (step("mul", np.ones((2, 1, 1))),)},
        {"digits": (np.array([[0, 8]]),)},
        {"digits": (np.array([0]),)},
    ],
)
def test_a_view_that_does_not_fit_is_damage(change):
    program = with_views((), lambda tensor: [Fetch(View(tensor, np.array([[0, 1]])), "y", "float32")])
    check_network(program.config, program._network)
    *before, fetch = program._network.steps
    spoilt = dataclasses.replace(fetch, view=dataclasses.replace(fetch.view, **change))
    with pytest.raises(ValueError, match=r"bad|broadcast"):
        check_network(program.config, dataclasses.replace(program._network, steps=(*before, spoilt)))
