"""Random networks with products, transposes and each row's statistics, on the Verilog."""

import pytest

from tests.hw.dla.random_layers import CONFIGS
from tests.hw.dla.random_products import random_products
from tests.hw.dla.test_random_layers import NAMES, check


@pytest.mark.parametrize("name", NAMES)
def test_random_products_equal_the_reference(name):
    for seed in range(30):
        check(
            CONFIGS[name], seed, random_products(seed, CONFIGS[name], frames=(1, 1, 1, 4, 1, 1, 3)[seed % 7])
        )
