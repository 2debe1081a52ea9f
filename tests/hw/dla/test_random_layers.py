"""Random networks of integers on the Verilog, on both memories and under random stalls."""

import itertools

import numpy as np
import pytest

from kiwicha.hw.dla import DlaCore
from kiwicha.sw.device import open_device
from kiwicha.sw.dla.network import Feed, Fetch, Layer
from kiwicha.sw.dla.runtime.driver import Driver
from tests.hw.dla.random_chains import ragged_chain, random_chain
from tests.hw.dla.random_layers import CONFIGS, random_program

QUICK = ("narrow", "paired", "small")
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in CONFIGS]


def run(driver, network, fed, expected, label=""):
    """One batch, with each tensor that the host fetches held to the reference."""
    group = driver.begin(len(fed[0]), profile=True)
    for on_core, steps in itertools.groupby(network.steps, lambda step: isinstance(step, Layer)):
        if on_core:
            group.run(list(steps))
            continue
        for step in steps:
            if isinstance(step, Feed):
                group.write(step.target, fed[step.target])
            elif isinstance(step, Fetch):
                assert np.array_equal(group.read(step.view.source), expected.read(step.view.source)), label


def check(config, seed, program=None, **memory):
    network, image, fed, expected = program or random_program(seed, config)
    varied = {"stall": (0, 0.3, 0.8)[seed % 3], "seed": seed}
    varied |= (
        {"memory": "dram"} if seed % 5 < 2 else {"memory": "ideal", "latency": (40, 1, 7, 300)[seed % 4]}
    )
    with open_device(DlaCore, config, memory_bytes=image.memory_bytes, **varied | memory) as device:
        device.write_memory(0, np.random.default_rng(seed).bytes(image.memory_bytes))
        driver = Driver(device, config, image)
        run(driver, network, fed, expected, f"seed {seed}")
        assert driver.saturated == sum(expected.saturated), f"seed {seed}"
        assert sum(sum(layer.values()) for layer in driver.profile) == driver.cycles
        # The second time, the weights may still be on chip.
        run(driver, network, fed, expected, f"seed {seed}, again")
        return driver.profile


@pytest.mark.parametrize("name", NAMES)
def test_random_layers_equal_the_reference(name):
    for seed in range(40):
        check(CONFIGS[name], seed)


@pytest.mark.parametrize("name", NAMES)
def test_random_chains_equal_the_reference(name):
    for seed in range(30):
        check(CONFIGS[name], seed, random_chain(seed, CONFIGS[name], frames=(1, 1, 1, 4, 1, 1, 3)[seed % 7]))


@pytest.mark.parametrize("name", NAMES)
def test_ragged_chains_equal_the_reference(name):
    for seed in range(30):
        check(CONFIGS[name], seed, ragged_chain(seed, CONFIGS[name]))
