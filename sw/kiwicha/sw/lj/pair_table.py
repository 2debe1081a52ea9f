"""What acts between each two species, as the cores take it."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .coulomb import Coulomb
from .curves import Curve, Floats, Sum, TwelveSix


@dataclass(frozen=True)
class PairTable:
    """Symmetric matrices over the species. `curves` is `None` if all pairs are plain Lennard-Jones.

    For another curve, `epsilon` and `sigma` are only its typical energy and length.
    """

    epsilon: Floats
    sigma: Floats
    cutoff: Floats
    curves: NDArray[np.object_] | None = None

    @classmethod
    def of(cls, curves: list[list[Curve]]) -> "PairTable":
        numbers = functools.cache(
            lambda curve: (*((0, 0) if curve.is_zero else curve.scales()), curve.cutoff)
        )
        matrices = np.array([[numbers(curve) for curve in row] for row in curves], float)
        epsilon, sigma, cutoff = matrices.transpose(2, 0, 1).copy()
        return cls(epsilon, sigma, cutoff, np.array(curves, object))

    @property
    def is_plain(self) -> bool:
        return self.curves is None

    @property
    def interacts(self) -> NDArray[np.bool_]:
        return (self.epsilon > 0) & (self.sigma > 0)

    def curve(self, a: int, b: int, shift: bool = False) -> Curve | None:
        """That of the rows `a` and `b`, if they interact. With `shift` its energy is zero at its cutoff."""
        curve = self._curve(a, b)
        return None if curve.is_zero else Sum.of((curve, 1), shift=True) if shift else curve

    def rows(self, kept: NDArray[Any]) -> "PairTable":
        """The table of the species `kept`, in their order."""
        at = np.ix_(kept, kept)
        curves = None if self.curves is None else self.curves[at]
        return PairTable(self.epsilon[at], self.sigma[at], self.cutoff[at], curves)

    def merged(self, kinds: NDArray[Any]) -> tuple[NDArray[Any], "PairTable"]:
        """Each atom's row and the table, once species with equal parameters have become one."""
        matrices = [self.epsilon, self.sigma, self.cutoff]
        if self.curves is not None:
            numbers: dict[object, int] = {}
            listed = [numbers.setdefault(curve, len(numbers)) for curve in self.curves.flat]
            matrices.append(np.reshape(listed, self.curves.shape))
        _, kept, merged = np.unique(np.hstack(matrices), axis=0, return_index=True, return_inverse=True)
        return merged.ravel()[kinds], self.rows(kept)

    def with_charges(
        self, kinds: NDArray[Any], charges: Floats, coulomb: Coulomb, shift: bool = False
    ) -> tuple[NDArray[Any], "PairTable"]:
        """Each atom's row and the table, with a row for each species and charge. Do not shift it again."""
        both, kinds = np.unique(np.column_stack([kinds, charges]), axis=0, return_inverse=True)

        def total(a: Floats, b: Floats) -> Curve:
            curve, product = self._curve(int(a[0]), int(b[0])), float(a[1] * b[1])
            parts = [] if curve.is_zero else [(curve, 1.0)]
            parts += [(coulomb, product)] if product else []
            return Sum.of(*parts, shift=shift and not curve.is_zero) if parts else curve

        return kinds.ravel(), PairTable.of([[total(a, b) for b in both] for a in both])

    def energy_at_cutoff(self) -> Floats:
        """Of a plain table."""
        s6 = (self.sigma / self.cutoff) ** 6
        return 4 * self.epsilon * s6 * (s6 - 1)

    def tail(self, counts: NDArray[Any], volume: float) -> tuple[float, float]:
        """Energy and virial of a uniform fluid beyond the cutoff, for `counts` atoms of each species."""
        energy, virial = 2 * math.pi / volume * (self._tails @ counts @ counts)
        return float(energy), float(virial)

    @functools.cached_property
    def _tails(self) -> Floats:
        if self.curves is not None:
            tails = [[(0, 0) if curve.is_zero else curve.tail() for curve in row] for row in self.curves]
            return np.array(tails, float).transpose(2, 0, 1)
        s3, weight = (self.sigma / self.cutoff) ** 3, self.epsilon * self.sigma**3
        return np.array([4 / 9 * weight * (s3**3 - 3 * s3), 8 / 3 * weight * (2 * s3**3 - 3 * s3)])

    def _curve(self, a: int, b: int) -> Curve:
        if self.curves is not None:
            return self.curves[a, b]
        return TwelveSix(float(self.epsilon[a, b]), float(self.sigma[a, b]), cutoff=self.cutoff[a, b])
