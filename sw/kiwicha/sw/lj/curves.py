"""The potential of one pair of species, as a function of their distance."""

import abc
import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

Floats = NDArray[np.float64]
# Squares and products of a few parameters then stay well inside float64.
_LEAST, _MOST = 1e-60, 1e60


def checked_number(
    name: str, value: Any, *, positive: bool = False, finite: bool = True, signed: bool = False
) -> float:
    """A parameter as a float."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if signed and number < 0:
        return -checked_number(name, -number)
    if positive and not number > 0:
        raise InputError(f"{name} must be positive, not {value}")
    if not number >= 0 or (finite and number == math.inf):
        raise InputError(f"{name} must be {'finite and ' * finite}not negative, not {value}")
    if number and (number < _LEAST or (finite and number > _MOST)):
        raise InputError(f"{name} must be from {_LEAST} to {_MOST}, not {value}; use other units")
    return number


class Well(NamedTuple):
    """A curve's lowest minimum. `stiffness` is the second derivative there."""

    energy: float
    distance: float
    stiffness: float


@dataclass(frozen=True)
class Curve(abc.ABC):
    """A pair's energy and force. Both go on smoothly past `cutoff`, so that they can be fitted up to it."""

    cutoff: float = field(default=math.inf, kw_only=True)
    """The pair's own. By default, the potential's holds."""

    def __post_init__(self) -> None:
        self._check("cutoff", positive=True, finite=False)

    @abc.abstractmethod
    def energy(self, r: Floats) -> Floats: ...

    @abc.abstractmethod
    def force(self, r: Floats) -> Floats:
        """``-dU/dr``, which is positive where the atoms repel."""

    @property
    def inner(self) -> float:
        """The curve has no meaning below this distance."""
        return 0.0

    @property
    def kinks(self) -> tuple[float, ...]:
        """The distances at which it is not smooth."""
        return ()

    @property
    def is_zero(self) -> bool:
        return False

    def within(self, cutoff: float) -> Self:
        """This curve with `cutoff`, unless it has its own."""
        return self if self.cutoff < math.inf else dataclasses.replace(self, cutoff=cutoff)

    def well(self) -> Well | None:
        low, high = (self.cutoff / 64, self.cutoff) if self.cutoff < math.inf else (1e-12, 1e12)
        r = np.geomspace(max(low, self.inner), high, 4096)
        with np.errstate(all="ignore"):
            force = self.force(r)
            turns = np.flatnonzero((force[:-1] > 0) & (force[1:] <= 0))
        if not len(turns):
            return None
        energies = self.energy(r[turns])
        at = turns[energies.argmin()]
        stiffness = (force[at] - force[at + 1]) / (r[at + 1] - r[at])
        return Well(float(energies.min()), float(r[at]), float(stiffness))

    def scales(self) -> tuple[float, float]:
        """A typical energy and length, as epsilon and sigma are."""
        if (well := self.well()) and well.energy < 0:
            return -well.energy, well.distance / 2 ** (1 / 6)
        length = max(self.cutoff / 2.5 if self.cutoff < math.inf else 1.0, self.inner)
        return float(np.abs(self.energy(np.array([length, 1.1 * length]))).max()) or 1.0, length

    def tail(self) -> tuple[float, float]:
        """The integrals of ``U r**2`` and of ``F r**3`` over all that the cutoff leaves out."""
        return self._beyond(self.cutoff)

    def _beyond(self, reach: float) -> tuple[float, float]:
        from scipy.integrate import quad

        edge = float(self.energy(np.array([reach]))[0])
        energy, _, _, *failure = quad(
            lambda x: self.energy(np.array([x * reach]))[0] * x**2, 1, np.inf, epsabs=0, full_output=True
        )
        if failure or not math.isfinite(energy):
            raise InputError(f"{self} falls off too slowly for a tail correction; turn tail off")
        return energy * reach**3, (edge + 3 * energy) * reach**3

    def _check(self, name: str, **limits: bool) -> None:
        number = checked_number(f"{name} of {type(self).__name__}", getattr(self, name), **limits)
        object.__setattr__(self, name, number)


@dataclass(frozen=True)
class TwelveSix(Curve):
    """Lennard-Jones, for which a user gives just the numbers."""

    epsilon: float
    sigma: float

    def __str__(self) -> str:
        return f"Lennard-Jones with epsilon {self.epsilon:g} and sigma {self.sigma:g}"

    def energy(self, r: Floats) -> Floats:
        s6 = (self.sigma / r) ** 6
        return 4 * self.epsilon * s6 * (s6 - 1)

    def force(self, r: Floats) -> Floats:
        s6 = (self.sigma / r) ** 6
        return 24 * self.epsilon * s6 * (2 * s6 - 1) / r

    @property
    def is_zero(self) -> bool:
        return not (self.epsilon and self.sigma)

    def scales(self) -> tuple[float, float]:
        return self.epsilon, self.sigma


@dataclass(frozen=True)
class Morse(Curve):
    """``depth (exp(-2 alpha (r - distance)) - 2 exp(-alpha (r - distance)))``, as LAMMPS's `morse`."""

    depth: float
    alpha: float
    distance: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("depth")
        self._check("alpha", positive=self.depth > 0)
        self._check("distance")

    def energy(self, r: Floats) -> Floats:
        fall = np.exp(-self.alpha * (r - self.distance))
        return self.depth * fall * (fall - 2)

    def force(self, r: Floats) -> Floats:
        fall = np.exp(-self.alpha * (r - self.distance))
        return 2 * self.alpha * self.depth * fall * (fall - 1)

    @property
    def is_zero(self) -> bool:
        return not self.depth


@dataclass(frozen=True)
class Buckingham(Curve):
    """``a exp(-r / rho) - c / r**6``, as LAMMPS's `buck`. Atoms may not cross its barrier, and collapse."""

    a: float
    rho: float
    c: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("a", signed=True)
        self._check("rho", positive=self.a != 0)
        self._check("c", signed=True)

    def energy(self, r: Floats) -> Floats:
        return self.a * np.exp(-r / (self.rho or 1)) - self.c / r**6

    def force(self, r: Floats) -> Floats:
        rho = self.rho or 1
        return self.a / rho * np.exp(-r / rho) - 6 * self.c / r**7

    @property
    def inner(self) -> float:
        """The top of the barrier, where ``r**7 exp(-r / rho) = 6 c rho / a``."""
        from scipy.special import lambertw

        if self.a <= 0 or self.c <= 0:
            return 0.0
        root = lambertw(-((6 * self.c * self.rho / self.a) ** (1 / 7)) / (7 * self.rho))
        return 0.0 if root.imag else float(-7 * self.rho * root.real)

    @property
    def is_zero(self) -> bool:
        return not (self.a or self.c)


@dataclass(frozen=True)
class Switched(Curve):
    """`curve`, which from `start` fades to nothing at the cutoff, by the function of CHARMM and NAMD."""

    curve: Curve
    start: float

    def __str__(self) -> str:
        return f"{self.curve}, switched off from {self.start:g}"

    def energy(self, r: Floats) -> Floats:
        x = self._progress(r)
        return self.curve.energy(r) * (1 - x) ** 2 * (1 + 2 * x)

    def force(self, r: Floats) -> Floats:
        x = self._progress(r)
        fading = 12 * r * x * (1 - x) / (self.cutoff**2 - self.start**2)
        return self.curve.force(r) * (1 - x) ** 2 * (1 + 2 * x) + self.curve.energy(r) * fading

    @property
    def inner(self) -> float:
        return self.curve.inner

    @property
    def kinks(self) -> tuple[float, ...]:
        return (*self.curve.kinks, self.start)

    def scales(self) -> tuple[float, float]:
        return self.curve.scales()

    def tail(self) -> tuple[float, float]:
        """What the switch takes away counts too."""
        from scipy.integrate import fixed_quad

        taken = fixed_quad(
            lambda r: (self.curve.energy(r) - self.energy(r)) * r**2, self.start, self.cutoff, n=32
        )[0]
        energy = self.curve.tail()[0] + float(taken)
        return energy, 3 * energy

    def _progress(self, r: Floats) -> Floats:
        return np.maximum(r**2 - self.start**2, 0) / (self.cutoff**2 - self.start**2)


@dataclass(frozen=True)
class Sum(Curve):
    """Curves times weights, each up to its own cutoff and less its offset. Make it with `of`."""

    parts: tuple[tuple[Curve, float, float], ...]

    @classmethod
    def of(cls, *parts: tuple[Curve, float], shift: bool = False) -> "Sum":
        """With `shift`, the first curve's energy is zero at its cutoff."""
        first = parts[0][0]
        offset = float(first.energy(np.array([first.cutoff]))[0]) if shift and first.cutoff < math.inf else 0
        listed = tuple((curve, weight, 0.0 if at else offset) for at, (curve, weight) in enumerate(parts))
        return cls(listed, cutoff=max(curve.cutoff for curve, _ in parts))

    def __str__(self) -> str:
        return " plus ".join(str(curve) for curve, _, _ in self.parts)

    def energy(self, r: Floats) -> Floats:
        terms = [weight * self._reaches(each, r) * (each.energy(r) - by) for each, weight, by in self.parts]
        return np.sum(terms, axis=0)

    def force(self, r: Floats) -> Floats:
        terms = [weight * self._reaches(each, r) * each.force(r) for each, weight, _ in self.parts]
        return np.sum(terms, axis=0)

    @property
    def inner(self) -> float:
        return max(curve.inner for curve, _, _ in self.parts)

    @property
    def kinks(self) -> tuple[float, ...]:
        every = {at for curve, _, _ in self.parts for at in (*curve.kinks, curve.cutoff)}
        return tuple(sorted(every - {self.cutoff}))

    def _reaches(self, curve: Curve, r: Floats) -> Any:
        return curve.cutoff == self.cutoff or r < curve.cutoff
