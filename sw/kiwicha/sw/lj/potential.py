"""The potential that a user asks for: the curves between species, their mixing, and the sum of charges."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kiwicha.hw.config import InputError

from .curves import Curve, Switched, TwelveSix, checked_number
from .pair_table import PairTable
from .user_curves import Function

MIXING_RULES = ("geometric", "arithmetic")
COULOMB_METHODS = {
    "ewald": ("coulomb_alpha", "ewald_accuracy", "ewald_k_cutoff"),
    "dsf": ("coulomb_alpha",),
    "reaction-field": ("dielectric",),
    "none": (),
}
"""Each with the fields that only it, or it and another, takes."""

Pair = tuple[float, ...] | Curve
"""Lennard-Jones's epsilon, sigma and perhaps a cutoff; or another curve."""


@dataclass(frozen=True, kw_only=True)
class Potential:
    """Forces between pairs with ``r < cutoff``, in any consistent units. `LennardJones` is the same class.

    All species share `pair`, or else ``4 epsilon ((sigma / r)**12 - (sigma / r)**6)``. Or `pairs` maps two
    species to ``(epsilon, sigma)``, to ``(epsilon, sigma, cutoff)``, or to what `pair` takes. Every species
    then needs its like pair. Unlike pairs of Lennard-Jones that are not given are mixed: epsilon
    geometrically, sigma and cutoff by `mix`.

    What is not given here comes from the atoms' file or trajectory. Failing that, `epsilon` and `sigma` are
    1, `mix` is geometric, and there is no shift, switch or tail.
    """

    cutoff: float
    epsilon: float | None = None
    sigma: float | None = None
    pair: Curve | Callable[[Any], Any] | None = None
    """A `Morse`, a `Buckingham`, a `Table`, or a function from distance to energy."""
    pairs: Mapping[tuple[str, str], Sequence[float] | Curve | Callable[[Any], Any]] = field(
        default_factory=dict
    )
    mix: str | None = None
    shift: bool | None = None
    """Shift each pair's energy to zero at its cutoff."""
    switch: float | None = None
    """From this distance each pair's energy fades to zero at its cutoff, as in CHARMM. 0 turns that off."""
    tail: bool | None = None
    """Add the long-range correction to energy and stress."""
    bonds: int | None = None
    """Leave out pairs that the file puts up to this many bonds apart; by default 3. A run needs 0."""
    coulomb: str | None = None
    """Sum the atoms' initial charges by ``"ewald"``, ``"dsf"`` or ``"reaction-field"``, or with ``"none"``
    leave them out. Only a cell that is periodic on all axes has a default, which is Ewald's sum."""
    coulomb_constant: float | None = None
    """The energy of two unit charges at unit distance. By default that of the file's units, or of ASE's."""
    coulomb_cutoff: float | None = None
    """By default `cutoff`."""
    coulomb_alpha: float | None = None
    """The screening in ``erfc(alpha r) / r``. By default what the accuracy needs, or for DSF 2 / cutoff."""
    dielectric: float | None = None
    """Of the reaction field's medium. By default infinite."""
    ewald_accuracy: float | None = None
    """The size of the largest terms that Ewald's sums leave out. By default 1e-6."""
    ewald_k_cutoff: float | None = None
    """Waves with a shorter k count. By default what the accuracy needs."""

    def __post_init__(self) -> None:
        _checked(self._shared(), "")
        if self.bonds not in (None, 0, 1, 2, 3):
            raise InputError(f"bonds must be 0, 1, 2 or 3, not {self.bonds!r}")
        if self.mix not in (None, *MIXING_RULES):
            raise InputError(f"mix must be {' or '.join(MIXING_RULES)}, not {self.mix!r}")
        if self.pair is not None and (self.pairs or not isinstance(as_pair(self.pair), Curve)):
            raise InputError("pair takes one curve or function for all species, and goes without pairs")
        if self.switch is not None and not checked_number("switch", self.switch) < float(self.cutoff):
            raise InputError(f"the switch must start below the cutoff {self.cutoff}, not at {self.switch}")
        self._check_coulomb()
        self._given()

    def table(self, species: Sequence[str]) -> PairTable:
        """What acts between `species`, in their order."""
        given, shared = self._given(), as_pair(self.pair or self._shared())
        if not given and not isinstance(shared, Curve) and not self.switch:
            return PairTable(*(np.full((len(species),) * 2, each) for each in shared))
        pairs = [
            (given.get((a, b)) or self._mixed(a, b, given)) if given else shared
            for a, b in itertools.product(species, repeat=2)
        ]
        count = len(species)
        if not pairs or not (self.switch or any(isinstance(each, Curve) for each in pairs)):
            return PairTable(*np.array(pairs, float).reshape(count, count, 3).transpose(2, 0, 1).copy())
        curves = {each: self._curve(each) for each in set(pairs)}
        return PairTable.of([[curves[each] for each in pairs[at::count]] for at in range(count)])

    def curves(self) -> list[Curve]:
        """Those that are given, before any mixing, of the pairs that interact."""
        pairs = dict.fromkeys(self._given().values()) or [as_pair(self.pair or self._shared())]
        return [curve for curve in map(self._curve, pairs) if not curve.is_zero]

    def _curve(self, pair: Pair) -> Curve:
        curve = pair.within(self.cutoff) if isinstance(pair, Curve) else TwelveSix(*pair[:2], cutoff=pair[2])
        if not self.switch or curve.is_zero:
            return curve
        if not self.switch < curve.cutoff < math.inf:
            raise InputError(f"the switch starts at {self.switch:g}, and {curve} ends at {curve.cutoff:g}")
        return Switched(curve, float(self.switch), cutoff=curve.cutoff)

    def _shared(self) -> list[float]:
        return [1.0 if each is None else each for each in (self.epsilon, self.sigma)] + [self.cutoff]

    def _given(self) -> dict[tuple[str, str], Pair]:
        given: dict[tuple[str, str], Pair] = {}
        for key, values in self.pairs.items():
            is_curve = isinstance(values, Curve) or callable(values)
            if not isinstance(key, tuple) or len(key) != 2 or not (is_curve or _are_numbers(values)):
                raise InputError(
                    f"pairs maps two species to (epsilon, sigma[, cutoff]), a curve or a function, "
                    f"not {key!r} to {values!r}"
                )
            a, b = map(str, key)
            if isinstance(values, Curve) or callable(values):
                checked = as_pair(values)
            else:
                checked = _checked((*values, self.cutoff)[:3], f" of the pair {a} {b}")
            if given.get((a, b), checked) != checked:
                raise InputError(f"the pair {a} {b} is given twice, with different values; keep one")
            given[a, b] = given[b, a] = checked
        return given

    def _mixed(self, first: str, second: str, given: Mapping[tuple[str, str], Pair]) -> Pair:
        a, b = given[first, first], given[second, second]
        if isinstance(a, Curve) or isinstance(b, Curve):
            # An epsilon of 0 mixes to 0 with anything.
            for inert in (each for each in (a, b) if not isinstance(each, Curve) and not each[0]):
                return inert
            raise InputError(
                f"the pair {first} {second} is not given, and only Lennard-Jones has a rule to mix it; "
                "give it, or for no force 0 0. LAMMPS saves such pairs with 'write_data FILE pair ij'"
            )
        geometric = [math.sqrt(x * y) for x, y in zip(a, b, strict=True)]
        arithmetic = [(x + y) / 2 for x, y in zip(a, b, strict=True)]
        return (geometric[0], *arithmetic[1:]) if self.mix == "arithmetic" else tuple(geometric)

    def _check_coulomb(self) -> None:
        if self.coulomb not in (None, *COULOMB_METHODS):
            raise InputError(f"coulomb must be one of {', '.join(COULOMB_METHODS)}, not {self.coulomb!r}")
        for name in ("coulomb_constant", "coulomb_cutoff", "dielectric", *COULOMB_METHODS["ewald"]):
            if (value := getattr(self, name)) is None:
                continue
            may_be_zero = name == "coulomb_alpha" and self.coulomb == "dsf"
            may_be_infinite = name in ("coulomb_cutoff", "dielectric")
            checked_number(name, value, positive=not may_be_zero, finite=not may_be_infinite)
            takers = [method for method, names in COULOMB_METHODS.items() if name in names]
            if takers and self.coulomb not in (None, *takers):
                raise InputError(f"{name} goes with coulomb {' or '.join(takers)}, not with {self.coulomb}")
        if self.ewald_accuracy is not None and not 1e-12 <= self.ewald_accuracy <= 1e-2:
            raise InputError(f"ewald_accuracy must be from 1e-12 to 0.01, not {self.ewald_accuracy}")


LennardJones = Potential


def as_pair(given: Any) -> Pair:
    """From whatever `pairs` takes."""
    if isinstance(given, Curve):
        return given
    return Function(given) if callable(given) else tuple(map(float, given))


def _are_numbers(values: Any) -> bool:
    return np.shape(values) in ((2,), (3,))


def _checked(values: Sequence[Any], where: str) -> tuple[float, ...]:
    """Epsilon, sigma and cutoff as floats."""
    epsilon, sigma, cutoff = values
    return (
        checked_number(f"epsilon{where}", epsilon),
        checked_number(f"sigma{where}", sigma),
        checked_number(f"cutoff{where}", cutoff, positive=True, finite=False),
    )
