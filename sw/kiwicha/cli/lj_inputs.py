"""The atoms and the potential of `kiwicha lj`, from its options and its files."""

import argparse
import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kiwicha.hw.config import InputError

if TYPE_CHECKING:
    from ase import Atoms

    from kiwicha.sw.lj import LennardJones

_Pairs = dict[tuple[str, str], list[float]]
_log = logging.getLogger("kiwicha")


class Inputs(NamedTuple):
    atoms: "Atoms"
    potential: "LennardJones"
    species: Any
    exclude: Any


def add_inputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("atoms", metavar="ATOMS", help="any file that ASE reads; of several frames, the last")
    add("--cutoff", type=float, required=True, metavar="RC", help="pairs with r < RC count")
    add(
        "--epsilon",
        type=float,
        metavar="E",
        help="of all species, without --pair (default: the file's, or 1)",
    )
    add("--sigma", type=float, metavar="S", help="of all species, without --pair (default: the file's, or 1)")
    add(
        "--pair",
        nargs="+",
        action="append",
        default=[],
        metavar="X",
        help="A B EPSILON SIGMA [RC]; repeatable",
    )
    add("--mix", choices=("geometric", "arithmetic"), help="for unlike pairs not given (default: geometric)")
    add("--shift", action="store_true", help="shift each pair's energy to zero at the cutoff")
    add("--tail", action="store_true", help="add the long-range correction to the energy")
    add("--exclude", metavar="FILE", help="pairs to leave out: two atom indices a line, from 0")
    axes = ("x", "y", "z", "xy", "xz", "yz", "xyz")
    add("--open", choices=axes, metavar="AXES", help="make these axes not periodic, such as z or xyz")


def read_inputs(
    arguments: argparse.Namespace, units: str | None = None, likely_units: str | None = None
) -> Inputs:
    """The units are as for `read_file`."""
    from kiwicha.sw.lj import LennardJones
    from kiwicha.sw.lj.atoms import read_exclusions, read_file

    pairs = _pairs(arguments.pair)
    fields = {
        name: getattr(arguments, name) for name in ("cutoff", "epsilon", "sigma", "mix", "shift", "tail")
    }
    fields = {name: value for name, value in fields.items() if value is not None}
    # Bad options are refused before a large file is read.
    LennardJones(pairs=pairs, **fields)
    file = read_file(arguments.atoms, units, likely_units)
    atoms, species = file.atoms, _naming(file.atoms, pairs)
    if file.pairs:
        pairs, species = _with_coefficients(arguments, atoms, file.pairs, pairs, species)
        fields.setdefault("mix", file.mix or "geometric")
    atoms.pbc &= [axis not in (arguments.open or "") for axis in "xyz"]
    _warn_of_flat_axes(atoms, arguments.cutoff)
    exclude = () if arguments.exclude is None else read_exclusions(arguments.exclude)
    return Inputs(atoms, LennardJones(pairs=pairs, **fields), species, exclude)


def _pairs(given: list[list[str]]) -> _Pairs:
    pairs: _Pairs = {}
    for words in given:
        try:
            a, b, *texts = words
            values = [float(text) for text in texts]
        except ValueError:
            a, b, values = "", "", []
        if len(values) not in (2, 3):
            raise InputError(f"--pair takes A B EPSILON SIGMA [RC], not {' '.join(words)}")
        if pairs.setdefault((a, b), values) is not values and pairs[a, b] != values:
            raise InputError(f"the pair {a} {b} is given twice, with different values; keep one")
    return pairs


def _naming(atoms: "Atoms", pairs: _Pairs) -> Any:
    """Whichever of the file's labels, its type numbers and the elements the pairs name most atoms by."""
    if not pairs:
        return None
    named = [name for pair in pairs for name in pair]
    namings = [atoms.arrays[key].astype(str) for key in ("label", "type") if key in atoms.arrays]
    return max(
        [*namings, np.array(atoms.get_chemical_symbols(), str)], key=lambda each: np.isin(each, named).sum()
    )


def _with_coefficients(
    arguments: argparse.Namespace, atoms: "Atoms", coefficients: _Pairs, pairs: _Pairs, species: Any
) -> tuple[_Pairs, Any]:
    """The file's coefficients for each two type numbers, but for those that options replace."""
    types = atoms.arrays["type"].astype(str)
    names = dict(zip(types.tolist(), (types if species is None else species).tolist(), strict=True))
    merged: _Pairs = {}
    for (a, b), values in coefficients.items():
        if a in names and b in names:
            options = (arguments.epsilon, arguments.sigma, None)
            merged[a, b] = [
                value if option is None else option for value, option in zip(values, options, strict=False)
            ]
    for a in names:
        for b in names:
            if (given := pairs.get((names[a], names[b]))) is not None:
                merged.pop((b, a), None)
                merged[a, b] = given
    for name in sorted({name for pair in pairs for name in pair} - set(names.values())):
        _log.warning("No atom is of the species %s, so its pairs are not used", name)
    own = {values[2] for pair, values in merged.items() if values[2:] and values == coefficients.get(pair)}
    if own - {arguments.cutoff}:
        _log.warning(
            "Pairs in %s have cutoffs of their own, up to %g, and keep them", arguments.atoms, max(own)
        )
    return merged, types


def _warn_of_flat_axes(atoms: "Atoms", cutoff: float) -> None:
    """LAMMPS gives a system of two dimensions a thin periodic box, and its files do not tell."""
    for axis, name in enumerate("xyz"):
        length = atoms.cell.lengths()[axis]
        if (
            atoms.pbc[axis]
            and len(atoms) > 1
            and 0 < length < cutoff
            and not np.ptp(atoms.positions[:, axis])
        ):
            _log.warning(
                "All atoms have one %s, and meet their own images %g away; for two dimensions, add --open %s",
                *(name, length, name),
            )
