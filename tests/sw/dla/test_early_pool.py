"""Where `pools_early` allows it, the maximum of the raw sums gives the same values and flags."""

import dataclasses

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.sw.dla.network import Axis, Geometry, Layer
from kiwicha.sw.dla.reference import pools_early, run_layer

CHANNELS, POOLS, MEMBERS = 8, 200, 3


def _layer(rng, members):
    """It takes each input as a sum. Narrow bounds, zero slopes and flat tables make many ties."""
    axes = (Axis(), Axis(), Axis(POOLS, pool=members, pool_stride=members))
    slopes = rng.choice([0, 1, 300, 1 << 15], (2, CHANNELS))
    norm = {"bias": rng.integers(-9, 9, CHANNELS), "shift": rng.integers(3, size=CHANNELS)}
    norm |= {"positive": slopes[0], "negative": slopes[1], "offset": rng.integers(-40, 40, CHANNELS)}
    table = np.sort(rng.integers(-2, 3, 513)) * 4000 if rng.random() < 0.3 else None
    low, high = sorted(rng.choice([-32768, -20, 0, 20, 32767], 2).tolist())
    chosen = {name: int(rng.integers(2)) for name in ("relu", "low_saturates", "high_saturates")}
    chosen |= {"low": low, "high": high, "slope_fraction": int(rng.integers(4)), "maximum": 1}
    geometry = Geometry(0, 1, axes, np.arange(CHANNELS)[:, None])
    weights = np.ones((CHANNELS, 1, 1, 1, 1), np.int16)
    return Layer("", (), 0, geometry, weights, norm, chosen | {"table": int(table is not None)}, table)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 1 << 32))
def test_the_order_of_pool_and_lanes_does_not_matter(seed):
    late, early = (_layer(np.random.default_rng(seed), members) for members in (MEMBERS, 1))
    assert pools_early(late)
    rng, shape = np.random.default_rng(seed), (1, 1, 1, POOLS, MEMBERS, CHANNELS)
    sums = rng.integers(-1 << 21, 1 << 21, shape) >> rng.choice([0, 0, 3, 10, 16, 19], shape)
    np.testing.assert_array_equal(
        run_layer(late, {0: sums.reshape(1, 1, 1, -1, CHANNELS)}, 16),
        run_layer(early, {0: sums.max(axis=4)}, 16),
    )


def test_a_layer_that_can_decrease_pools_late():
    layer = _layer(np.random.default_rng(0), MEMBERS)

    def changed(*, table=None, other=None, norm=(), **settings):
        return dataclasses.replace(
            layer,
            geometry=dataclasses.replace(layer.geometry, other=other),
            norm=layer.norm | dict(norm),
            settings=layer.settings | {"relu": 0, "table": table is not None} | settings,
            table=table,
        )

    one_falls = -np.eye(CHANNELS, dtype=int)[3]
    assert pools_early(changed())
    assert pools_early(changed(norm={"negative": one_falls}, relu=1))
    assert not pools_early(changed(norm={"negative": one_falls}))
    assert not pools_early(changed(norm={"positive": one_falls}))
    assert not pools_early(changed(table=abs(np.arange(-256, 257))))
    assert not pools_early(changed(other=2))
    assert not pools_early(changed(maximum=0))
