"""Join what the caller asks for with what the atoms' file says. Every way to the cores leads through here."""

import itertools
import logging
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from kiwicha.hw.config import InputError

from . import checks
from .charges import charge_fields, charges_of, coulomb_of
from .coulomb import Coulomb
from .curves import Curve, Floats
from .neighbours import bond_shells, checked_bonds
from .potential import LennardJones, Pair, as_pair
from .source import KEY, OWN_SPECIES, Source, restored_pair, stored_pair

BONDS_APART = 3
"""The default of LAMMPS's `special_bonds`, and GROMACS's usual `nrexcl`."""
_NAMINGS = (OWN_SPECIES, "label", "type", None)
_DEFAULTS = {"epsilon": 1.0, "sigma": 1.0, "mix": "geometric", "shift": False, "tail": False}
_Pairs = dict[tuple[str, str], Pair]
_log = logging.getLogger("kiwicha")


@dataclass(frozen=True, kw_only=True)
class Complete(LennardJones):
    """A potential that leaves nothing to the file, and has been checked against it."""

    epsilon: float = 1.0  # pyright: ignore[reportIncompatibleVariableOverride]
    sigma: float = 1.0  # pyright: ignore[reportIncompatibleVariableOverride]
    shift: bool = False  # pyright: ignore[reportIncompatibleVariableOverride]
    tail: bool = False  # pyright: ignore[reportIncompatibleVariableOverride]


class Resolved(NamedTuple):
    """`species` is `None` if one pair of parameters serves all atoms. `exclude` has each pair once."""

    potential: Complete
    species: NDArray[Any] | None
    exclude: NDArray[np.int64]
    charges: Floats | None = None
    """`None` unless they are summed."""

    @property
    def coulomb(self) -> Coulomb | None:
        return coulomb_of(self.potential)

    @property
    def needs_table(self) -> bool:
        """Whether there is more to it than plain Lennard-Jones."""
        potential = self.potential
        has_curves = potential.pair or any(isinstance(pair, Curve) for pair in potential.pairs.values())
        return bool(has_curves or potential.switch or self.charges is not None)

    def mixed(self) -> list[str]:
        """The unlike pairs that nobody gave."""
        given = self.potential.pairs
        both = itertools.combinations([a for a, b in given if a == b], 2)
        return [f"{a} {b}" for a, b in both if (a, b) not in given and (b, a) not in given]

    def source(self, atoms: Atoms) -> Source:
        """What a frame of `atoms` must carry, for another run to go on with the same forces."""
        before, settings = Source.of(atoms), dict(vars(self.potential))
        naming = None
        if self.species is not None:
            names = self.species.astype(str)
            same = (each for each in _NAMINGS if np.array_equal(before.names(atoms, each), names))  # pyright: ignore
            naming = next(same, OWN_SPECIES)
        pairs, shared = settings.pop("pairs"), settings.pop("pair")
        settings = {name: np.asarray(value).item() for name, value in settings.items() if value is not None}
        return Source(
            units=before.units,
            pairs=[[*names, *stored_pair(pair)] for names, pair in pairs.items()],
            naming=naming,
            settings=settings | ({"pair": stored_pair(as_pair(shared))} if shared else {}),
            exclude=self.exclude.tolist(),
            count=len(atoms) if len(self.exclude) else None,
            open_axes=before.open_axes,
            arrays=before.arrays,
            doubts=[each for each in before.doubts if each == "units"],
        )


def bearing(atoms: Atoms) -> list[Any]:
    """All that `resolve` reads of the atoms, but for where they are."""
    names = ("numbers", "initial_charges", "dipoles", "bonds", *_NAMINGS[:-1])
    arrays = [atoms.arrays.get(name) for name in names] + [
        atoms.arrays.get("id") if atoms.has("bonds") else None
    ]
    return [atoms.info.get(KEY), *(each if each is None else contents(each) for each in arrays)]


def contents(array: NDArray[Any]) -> tuple[Any, ...]:
    """Equal for equal arrays, and quick to compare."""
    return array.dtype.str, array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()


def resolve(
    atoms: Atoms, potential: LennardJones, species: ArrayLike | None = None, exclude: ArrayLike = ()
) -> Resolved:
    """What `potential` leaves open comes from the file. Refuses a file that asks for more than we compute."""
    names = None if species is None else np.asarray(species)
    if names is not None and names.shape != (len(atoms),):
        raise InputError(f"species must name each of the {len(atoms)} atoms, and has {names.size} names")
    excluded = checked_bonds(exclude, len(atoms))
    if isinstance(potential, Complete):
        return Resolved(potential, names, excluded, charges_of(atoms, potential))

    source = Source.of(atoms)
    names, pairs = _pairs(atoms, source, potential, names)
    defaults = _DEFAULTS | source.settings
    fields: dict[str, Any] = {
        name: defaults.get(name) if value is None else value for name, value in vars(potential).items()
    }
    fields |= {"pairs": pairs, "pair": None if pairs else _shared_pair(source, potential)}
    complete = Complete(**fields | charge_fields(atoms, source, potential))
    checks.check_axes(atoms, source, complete)
    checks.check_lengths(atoms, source, complete)
    if not (potential.pairs or potential.pair or _has_numbers(potential)):
        checks.check_first_version(atoms, source, potential.cutoff)
    resolved = Resolved(
        complete, names, _excluded(atoms, source, complete, excluded), charges_of(atoms, complete)
    )
    _tell(source, potential, resolved)
    return resolved


def _has_numbers(potential: LennardJones) -> bool:
    return potential.epsilon is not None or potential.sigma is not None


def _shared_pair(source: Source, potential: LennardJones) -> Curve | None:
    """The curve of all species: the caller's, or else the trajectory's."""
    if potential.pair is not None and _has_numbers(potential):
        raise InputError("pair takes the place of epsilon and sigma; give one or the other")
    if potential.pair is not None:
        return as_pair(potential.pair)  # pyright: ignore[reportReturnType]
    if "pair" not in source.settings:
        return None
    pair = _files_pair(source.settings["pair"], potential, "all pairs")
    return pair if isinstance(pair, Curve) else None


def _pairs(
    atoms: Atoms, source: Source, potential: LennardJones, species: NDArray[Any] | None
) -> tuple[NDArray[Any] | None, _Pairs]:
    """Each atom's species, and the parameters of those: the caller's, or else the file's."""
    given = {(str(a), str(b)): as_pair(values) for (a, b), values in potential.pairs.items()}
    if not (given or source.pairs or source.style) or potential.pair or not len(atoms):
        return None, {}
    ours = _best_naming(atoms, source, given) if species is None else species.astype(str)
    present = np.unique(ours).tolist()
    is_whole = all((name, name) in given for name in present)
    is_whole |= potential.epsilon is not None and potential.sigma is not None
    listed = {(a, b): values for a, b, *values in checks.file_pairs(source, potential, is_whole)}
    theirs = source.names(atoms, source.naming) if listed else ours
    if theirs is None:
        if not is_whole:
            raise InputError(f"the atoms have lost their array {source.naming}, which the file's pairs go by")
        theirs, listed = ours, {}
    if not (given or listed):
        return None, {}

    _check_names(given, present, all_needed=not listed)
    kinds = sorted(set(zip(theirs.tolist(), (ours if given else theirs).tolist(), strict=True)))
    # The file's species serve, unless the caller's divide them further.
    is_divided = len(kinds) > len({kind[0] for kind in kinds})
    names = ["/".join(kind) if is_divided else kind[0] for kind in kinds]
    pairs: _Pairs = {}
    for i, j in itertools.combinations_with_replacement(range(len(kinds)), 2):
        (a, our_a), (b, our_b) = kinds[i], kinds[j]
        if pair := _either_way(given, our_a, our_b):
            pairs[names[i], names[j]] = pair
        elif values := _either_way(listed, a, b):
            pairs[names[i], names[j]] = _files_pair(values, potential, f"the pair {a} {b}")
        elif i == j:
            raise InputError(f"the species {a} has no parameters; give the pair {a} {a}")
    return np.char.add(np.char.add(theirs, "/"), ours) if is_divided else theirs, pairs


def _either_way(pairs: dict[tuple[str, str], Any], a: str, b: str) -> Any:
    return pairs.get((a, b)) or pairs.get((b, a))


def _files_pair(values: list[Any], potential: LennardJones, what: str) -> Pair:
    """The file's pair, with the caller's epsilon or sigma in place of its own."""
    pair, epsilon, sigma = restored_pair(values), potential.epsilon, potential.sigma
    if isinstance(pair, tuple):
        return (
            pair[0] if epsilon is None else float(epsilon),
            pair[1] if sigma is None else float(sigma),
            *pair[2:],
        )
    if epsilon is not None and sigma is not None:
        return float(epsilon), float(sigma)
    if pair is None:
        raise InputError(f"the run had a table or a function for {what}, which no frame holds; give it again")
    if _has_numbers(potential):
        raise InputError(
            f"the file has {values[0]} for {what}; for Lennard-Jones in its place, give --epsilon and --sigma"
        )
    return pair


def _own_cutoff(pair: Pair | None) -> float:
    """Infinite if it has none."""
    return pair.cutoff if isinstance(pair, Curve) else pair[2] if pair and pair[2:] else math.inf


def _best_naming(atoms: Atoms, source: Source, given: _Pairs) -> NDArray[np.str_]:
    """Whichever of the file's labels, its type numbers and the elements the pairs name most atoms by."""
    named = [name for pair in given for name in pair]
    namings = [names for each in _NAMINGS if (names := source.names(atoms, each)) is not None]
    return max(namings, key=lambda names: np.isin(names, named).sum())


def _check_names(given: _Pairs, present: list[str], *, all_needed: bool) -> None:
    """Pairs may name more species than the atoms have, unless such a name may be a misspelt one."""
    lacking = [name for name in present if (name, name) not in given]
    causes = [f"the species {name} has no parameters; give the pair {name} {name}" for name in lacking]
    causes = causes[:1] if all_needed else []
    for name, other in [*given, *(pair[::-1] for pair in given)]:
        would_be_mixed = other in present and not all(_either_way(given, other, each) for each in present)
        if name not in present and (lacking or would_be_mixed or (name, name) not in given):
            causes.append(f"no atom is of the species {name}; the species are {', '.join(present[:20])}")
            break
    if causes:
        raise InputError(". And ".join(causes))


def _excluded(
    atoms: Atoms, source: Source, potential: Complete, given: NDArray[np.int64]
) -> NDArray[np.int64]:
    apart = BONDS_APART if potential.bonds is None else potential.bonds
    bonds = bonds_of(atoms) if apart else []
    carried = [] if len(given) else source.exclude
    if not (bonds or carried):
        return given
    ids = atoms.arrays.get("id", [])
    is_reordered = (bonds and (np.diff(ids) <= 0).any()) or (carried and source.is_reordered(atoms))
    if source.count not in (None, len(atoms)) or is_reordered:
        raise InputError(
            "atoms were added, removed or reordered since their pairs were numbered; "
            "give exclude, and set bonds=0"
        )
    shells = itertools.islice(bond_shells(checked_bonds(bonds, len(atoms))), apart) if bonds else ()
    return checked_bonds(np.vstack([given, checked_bonds(carried, len(atoms)), *shells]), len(atoms))


def bonds_of(atoms: Atoms) -> list[tuple[int, int]]:
    """From ASE's array, in which each atom has its partners and their bonds' types, as in `1(1),2(1)`."""
    partners = map(str, atoms.arrays.get("bonds", ()))
    return [
        (atom, int(other)) for atom, text in enumerate(partners) for other in re.findall(r"(\d+)\(", text)
    ]


def _tell(source: Source, asked: LennardJones, resolved: Resolved) -> None:
    used, before = resolved.potential, source.settings
    is_mixable = not any(isinstance(pair, Curve) for pair in used.pairs.values())
    if (
        source.pairs
        and is_mixable
        and asked.mix is None
        and "cutoff" not in before
        and (mixed := resolved.mixed())
    ):
        _log.warning(
            "The file has no coefficients for the pairs %s, which are mixed by the %s rule. "
            "--pair or --mix gives others, and LAMMPS saves its own with 'write_data FILE pair ij'",
            ", ".join(mixed[:10]) + (" and more" if mixed[10:] else ""),
            used.mix,
        )
    own = {_own_cutoff(as_pair(pair)) for pair in used.pairs.values()} - {math.inf}
    own &= {_own_cutoff(restored_pair(row[2:])) for row in source.pairs}
    if max(own, default=used.cutoff) != used.cutoff:
        _log.info("The file's pairs keep their own cutoffs, of up to %g", max(own))
    for name in ("cutoff", "shift", "switch", "tail", "coulomb"):
        if before.get(name, getattr(used, name)) != getattr(used, name):
            _log.info("The trajectory had %s %s, and now it is %s", name, before[name], getattr(used, name))
