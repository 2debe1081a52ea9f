"""The Lennard-Jones potential between several species: parameters, mixing, shift and tail correction."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

MIXING_RULES = ("geometric", "arithmetic")
# Squares and products of a few parameters then stay well inside float64.
_LEAST, _MOST = 1e-60, 1e60


@dataclass(frozen=True)
class PairTable:
    """Parameters for each two species, as symmetric matrices."""

    epsilon: NDArray[np.float64]
    sigma: NDArray[np.float64]
    cutoff: NDArray[np.float64]

    @property
    def interacts(self) -> NDArray[np.bool_]:
        return (self.epsilon > 0) & (self.sigma > 0)

    def rows(self, kept: NDArray[Any]) -> "PairTable":
        """The table of the species `kept`, in their order."""
        return PairTable(*(each[np.ix_(kept, kept)] for each in (self.epsilon, self.sigma, self.cutoff)))

    def merged(self, kinds: NDArray[Any]) -> tuple[NDArray[Any], "PairTable"]:
        """Each atom's row and the table, once species with equal parameters have become one."""
        matrices = np.hstack([self.epsilon, self.sigma, self.cutoff])
        _, kept, merged = np.unique(matrices, axis=0, return_index=True, return_inverse=True)
        return merged.ravel()[kinds], self.rows(kept)

    def energy_at_cutoff(self) -> NDArray[np.float64]:
        s6 = (self.sigma / self.cutoff) ** 6
        return 4 * self.epsilon * s6 * (s6 - 1)

    def tail(self, counts: NDArray[Any], volume: float) -> tuple[float, float]:
        """Energy and virial of a uniform fluid beyond the cutoff, for `counts` atoms of each species."""
        s3 = (self.sigma / self.cutoff) ** 3
        weight = math.pi * np.outer(counts, counts) * self.epsilon * self.sigma**3 / volume
        return float(np.sum(8 / 9 * weight * (s3**3 - 3 * s3))), float(
            np.sum(16 / 3 * weight * (2 * s3**3 - 3 * s3))
        )


@dataclass(frozen=True, kw_only=True)
class LennardJones:
    """``4 epsilon ((sigma / r)**12 - (sigma / r)**6)`` for ``r < cutoff``, in any consistent units.

    Without `pairs`, all species share `epsilon` and `sigma`. `pairs` maps two species to
    ``(epsilon, sigma)`` or ``(epsilon, sigma, cutoff)``. Every species then needs its like pair, and unlike
    pairs that are not given are mixed: epsilon geometrically, sigma and cutoff by `mix`.

    What is not given here comes from the atoms' file or trajectory. Failing that, `epsilon` and `sigma` are
    1, `mix` is geometric, and there is no shift or tail.
    """

    cutoff: float
    epsilon: float | None = None
    sigma: float | None = None
    pairs: Mapping[tuple[str, str], Sequence[float]] = field(default_factory=dict)
    mix: str | None = None
    shift: bool | None = None
    """Shift each pair's energy to zero at its cutoff."""
    tail: bool | None = None
    """Add the long-range correction to energy and stress."""
    coulomb: str | None = None
    """Atoms with charges are refused, unless this is ``"none"``."""
    bonds: int | None = None
    """Leave out pairs that the file puts up to this many bonds apart; by default 3. A run needs 0."""

    def __post_init__(self) -> None:
        _checked(self._shared(), "")
        if self.coulomb not in (None, "none"):
            raise InputError(f"charges are not computed, so coulomb can only be none, not {self.coulomb!r}")
        if self.bonds not in (None, 0, 1, 2, 3):
            raise InputError(f"bonds must be 0, 1, 2 or 3, not {self.bonds!r}")
        if self.mix not in (None, *MIXING_RULES):
            raise InputError(f"mix must be {' or '.join(MIXING_RULES)}, not {self.mix!r}")
        self._given()

    def table(self, species: Sequence[str]) -> PairTable:
        """The parameters between `species`, in their order."""
        given = self._given()
        values = np.empty((3, len(species), len(species)))
        values[:] = np.reshape(self._shared(), (3, 1, 1))
        for (row, a), (column, b) in itertools.product(enumerate(species if given else ()), repeat=2):
            values[:, row, column] = given.get((a, b)) or self._mixed(given[a, a], given[b, b])
        return PairTable(*values)

    def _shared(self) -> list[float]:
        return [1.0 if each is None else each for each in (self.epsilon, self.sigma)] + [self.cutoff]

    def _given(self) -> dict[tuple[str, str], tuple[float, ...]]:
        given: dict[tuple[str, str], tuple[float, ...]] = {}
        for key, values in self.pairs.items():
            if not isinstance(key, tuple) or len(key) != 2 or np.shape(values) not in ((2,), (3,)):
                raise InputError(
                    f"pairs maps two species to (epsilon, sigma[, cutoff]), not {key!r} to {values!r}"
                )
            a, b = map(str, key)
            checked = _checked((*values, self.cutoff)[:3], f" of the pair {a} {b}")
            if given.get((a, b), checked) != checked:
                raise InputError(f"the pair {a} {b} is given twice, with different values; keep one")
            given[a, b] = given[b, a] = checked
        return given

    def _mixed(self, a: Sequence[float], b: Sequence[float]) -> list[float]:
        geometric = [math.sqrt(x * y) for x, y in zip(a, b, strict=True)]
        arithmetic = [(x + y) / 2 for x, y in zip(a, b, strict=True)]
        return [geometric[0], *arithmetic[1:]] if self.mix == "arithmetic" else geometric


def _checked(values: Sequence[Any], where: str) -> tuple[float, ...]:
    """Epsilon, sigma and cutoff as floats."""
    numbers = []
    for name, value in zip(("epsilon", "sigma", "cutoff"), values, strict=True):
        try:
            number = float(value)
        except (TypeError, ValueError):
            raise InputError(f"{name}{where} must be a number, not {value!r}") from None
        if name == "cutoff" and not number > 0:
            raise InputError(f"cutoff{where} must be positive, not {value}")
        if name != "cutoff" and not 0 <= number < math.inf:
            raise InputError(f"{name}{where} must be finite and not negative, not {value}")
        if number and (number < _LEAST or (number > _MOST and name != "cutoff")):
            raise InputError(f"{name}{where} must be from {_LEAST} to {_MOST}, not {value}; use other units")
        numbers.append(number)
    return tuple(numbers)
