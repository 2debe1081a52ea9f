"""Three ways to sum charges. Each is ``1 / r`` plus a smooth part, which alone acts in an excluded pair."""

import abc
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import erf, gammainc

from .curves import Curve, Floats


@dataclass(frozen=True)
class Coulomb(Curve):
    """The part of the energy of two unit charges that a core computes."""

    constant: float
    is_ewald: ClassVar[bool] = False

    def energy(self, r: Floats) -> Floats:
        return self.constant / r + self.smooth_energy(r)

    def force(self, r: Floats) -> Floats:
        return self.constant / r**2 + self.smooth_force(r)

    @abc.abstractmethod
    def smooth_energy(self, r: Floats) -> Floats: ...

    @abc.abstractmethod
    def smooth_force(self, r: Floats) -> Floats: ...

    def self_energy(self, charges: Floats) -> float:
        """Each charge is an excluded pair with itself."""
        return float(charges @ charges * self.smooth_energy(np.array([1e-100]))[0] / 2)


@dataclass(frozen=True)
class SmoothPart(Curve):
    """What is left of `coulomb` in an excluded pair."""

    coulomb: Coulomb

    def __str__(self) -> str:
        return f"{self.coulomb} of excluded pairs"

    def energy(self, r: Floats) -> Floats:
        return self.coulomb.smooth_energy(r)

    def force(self, r: Floats) -> Floats:
        return self.coulomb.smooth_force(r)


@dataclass(frozen=True)
class ReactionField(Coulomb):
    """Beyond the cutoff lies a uniform `dielectric`. The energy is zero at the cutoff, as in GROMACS."""

    dielectric: float

    def __str__(self) -> str:
        return "the reaction field"

    def smooth_energy(self, r: Floats) -> Floats:
        return self.constant * (self._response * ((r / self.cutoff) ** 2 - 1) - 1) / self.cutoff

    def smooth_force(self, r: Floats) -> Floats:
        return -2 * self.constant * self._response * r / self.cutoff**3

    @property
    def _response(self) -> float:
        return 0.5 - 1.5 / (2 * self.dielectric + 1)


@dataclass(frozen=True)
class _Screened(Coulomb):
    """``erfc(alpha r) / r``."""

    alpha: float

    def smooth_energy(self, r: Floats) -> Floats:
        return -self.constant * erf(self.alpha * r) / r

    def smooth_force(self, r: Floats) -> Floats:
        return -self.constant * gammainc(1.5, (self.alpha * r) ** 2) / r**2


@dataclass(frozen=True)
class Ewald(_Screened):
    """The real part of Ewald's sum. The host adds the waves up to `k_cutoff`, to within `accuracy`."""

    k_cutoff: float
    accuracy: float
    is_ewald: ClassVar[bool] = True

    def __str__(self) -> str:
        return "Ewald's real part"


@dataclass(frozen=True)
class DampedShiftedForce(_Screened):
    """Fennell and Gezelter's, as LAMMPS's `coul/dsf`: energy and force both fall to zero at the cutoff."""

    def __str__(self) -> str:
        return "the damped shifted force"

    def smooth_energy(self, r: Floats) -> Floats:
        energy, force = self._at_cutoff
        return super().smooth_energy(r) - energy + (force * (r - self.cutoff) if force else 0)

    def smooth_force(self, r: Floats) -> Floats:
        return super().smooth_force(r) - self._at_cutoff[1]

    @property
    def _at_cutoff(self) -> tuple[float, float]:
        if self.cutoff == math.inf:
            return 0.0, 0.0
        x, bare = self.alpha * self.cutoff, self.constant / self.cutoff
        return bare * math.erfc(x), bare / self.cutoff * (1 - float(gammainc(1.5, x**2)))
