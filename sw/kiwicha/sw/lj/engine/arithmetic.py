"""What a pipeline computes for a pair, bit for bit, in numpy."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import EngineConfig, PairConfig
from kiwicha.hw.lj.engine.fixed_point import COARSE_BITS, SIGNIFICAND_BITS
from kiwicha.hw.lj.engine.powers import INDEX_BITS, parabolas

from ..encoding import Operands
from ..reference import pair_results, shifted_product, upper_half

Array = NDArray[Any]


class Terms(NamedTuple):
    """`force` is on the second atom, 3 x pairs. It and `energy` are zero unless inside and not too close."""

    inside: Array
    too_close: Array
    energy: Array
    force: Array
    coulomb: Array = np.zeros(1, np.int64)
    """The charges' energy."""


def pair_terms(config: EngineConfig, apart: Array, words: Mapping[str, Array]) -> Terms:
    """`apart` is 3 x pairs, in steps of the grid. `words` has the parameters of each pair, or of all."""
    inside, too_close, energy, force, _ = (_fixed if config.format == "fixed" else _floating)(
        config, apart, words
    )
    counts = inside & ~too_close
    return Terms(inside, inside & too_close, energy * counts, force * counts)


@functools.cache
def _columns(power: int) -> Array:
    return np.array(parabolas(power)).T.copy()


def _fixed(config: EngineConfig, apart: Array, words: Mapping[str, Array]) -> Terms:
    """A name that ends in a number has that many bits after its point."""
    size_26 = np.abs(apart)
    near = size_26.max(axis=0) < 2**26
    size_26 &= 2**26 - 1
    high = size_26 >> 8
    r2_38 = 4 * (high * high).sum(axis=0) + ((high * (size_26 & 255)).sum(axis=0) >> 5)
    inside = near & (r2_38 >> 2 < words["cutoff"])

    r2_38 &= 2**38 - 1
    zeros = np.minimum(38 - np.frexp(r2_38)[1].astype(np.int64), 15)
    m_37 = r2_38 << zeros
    interval, share_18 = m_37 >> 37 - INDEX_BITS & 2**INDEX_BITS - 1, m_37 >> 19 - INDEX_BITS & 2**18 - 1

    def over_r2(name: str, power: int) -> tuple[Array, Array]:
        """A parameter over a power of r squared: a significand, and its shift to the right."""
        value, slope, bend = (column[interval] for column in _columns(power))
        power_28 = (value << 3) - (share_18 * (slope - (share_18 * bend >> 18)) >> 15)
        significand, shift = words[name] & 2**SIGNIFICAND_BITS - 1, words[name] >> SIGNIFICAND_BITS
        return upper_half(significand << 8, power_28 << 8) >> 6, shift - power * zeros

    significand_30, shift = over_r2("sigma", 3)
    s6_30 = (significand_30 << 11 >> np.maximum(shift, 0)) + 1 >> 1
    interacts = words["sigma"] >> SIGNIFICAND_BITS - 1 & 1 == 1
    too_close = (shift < 0) | (s6_30 >= 64 << 30) | (m_37 < 2**37) & interacts
    s6_30 &= 2**36 - 1

    attraction_30 = upper_half(words["epsilon"], s6_30)
    energy_30 = shifted_product(attraction_30, s6_30, 30) - attraction_30 - words["shift"]

    significand_30, shift = over_r2("slope", 4)
    excess_30 = s6_30 - 2**29
    factor_24 = (upper_half(significand_30 << 6, np.abs(excess_30)) << 18 >> np.maximum(shift, 0)) + 1 >> 1
    too_close |= (shift < 0) | (factor_24 >= 2 ** (36 + COARSE_BITS))
    dropped = COARSE_BITS * (factor_24 >= 2**36)
    force_24 = upper_half(factor_24 >> dropped & 2**36 - 1, size_26 << 10) << dropped
    too_close |= force_24.max(axis=0) >= 2 ** (config.precision.force_bits - 1)
    return Terms(inside, too_close, energy_30, force_24 * np.sign(apart) * np.sign(excess_30))


def _floating(config: EngineConfig, apart: Array, words: Mapping[str, Array]) -> Terms:
    precision = config.precision
    kind, word = (np.float32, np.int32) if config.format == "binary32" else (np.float64, np.int64)
    given = {
        name: np.broadcast_to(each, apart.shape[1]).astype(word).view(kind) for name, each in words.items()
    }
    x, y, z = distance = apart.astype(kind) * kind(2.0**-precision.position_fraction)
    r2 = x * x + y * y + z * z
    energy, factor = pair_results(
        PairConfig(format=config.format), Operands(r2, given["epsilon"], given["sigma"])
    ).T

    def rounded(value: Array, fraction: int, bits: int) -> tuple[Array, Array]:
        whole = np.rint(value.astype(np.float64) * 2.0**fraction)
        fits = (whole >= -(2.0 ** (bits - 1))) & (whole < 2.0 ** (bits - 1))
        return np.where(fits, whole, 0).astype(np.int64), fits

    with np.errstate(all="ignore"):
        energy, energy_fits = rounded(
            energy - given["shift"], precision.energy_fraction, precision.energy_bits
        )
        force, force_fits = rounded(factor * distance, precision.force_fraction, precision.force_bits)
    return Terms(r2 < given["cutoff"], ~(energy_fits & force_fits.all(axis=0)), energy, force)
