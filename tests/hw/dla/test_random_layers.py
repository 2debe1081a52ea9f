import numpy as np
import pytest

from kiwicha.hw.dla import DlaCore
from kiwicha.sw.device import open_device
from kiwicha.sw.dla.runtime.driver import Driver
from tests.hw.dla.random_layers import CONFIGS, random_program


def check(config, seed, **memory):
    network, image, fed, expected = random_program(seed, config)
    memory |= {"stall": (0, 0.3, 0.8)[seed % 3], "latency": (40, 1, 7, 300)[seed % 4], "seed": seed}
    with open_device(DlaCore, config, memory_bytes=image.memory_bytes, **memory) as device:
        device.write_memory(0, np.random.default_rng(seed).bytes(image.memory_bytes))
        driver = Driver(device, config, image)
        driver.begin_frame(profile=True)
        for tensor, values in fed.items():
            driver.write(tensor, values)
        driver.run(network.layers)
        last = network.layers[-1].geometry.target
        assert np.array_equal(driver.read(last), expected.read(last)), f"seed {seed}"
    assert driver.saturated == sum(expected.saturated), f"seed {seed}"
    assert sum(sum(layer.values()) for layer in driver.profile) == driver.cycles


@pytest.mark.parametrize("name", CONFIGS)
def test_random_layers_equal_the_reference(name):
    for seed in range(60):
        check(CONFIGS[name], seed)
