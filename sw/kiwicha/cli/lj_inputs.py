"""The atoms and the potential of `kiwicha lj`, from its options and its files."""

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

from kiwicha.hw.config import InputError

if TYPE_CHECKING:
    from ase import Atoms

    from kiwicha.sw.lj.resolve import Resolved

_Pairs = dict[tuple[str, str], list[float]]
_UNITS = ("lj", "real", "metal", "si", "cgs", "electron", "micro", "nano", "gromacs", "ase")
_BONDS = ("none", "1", "2", "3")


class Inputs(NamedTuple):
    atoms: "Atoms"
    resolved: "Resolved"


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
    switch, as_before = argparse.BooleanOptionalAction, "(default: no, or as a trajectory has it)"
    add("--shift", action=switch, help=f"shift each pair's energy to zero at the cutoff {as_before}")
    add("--tail", action=switch, help=f"add the long-range correction to the energy {as_before}")
    add("--exclude", metavar="FILE", help="pairs to leave out: two atom indices a line, from 0")
    add("--coulomb", choices=["none"], help="leave out the file's charges (default: refuse them)")
    add(
        "--bonds", choices=_BONDS, help="leave out pairs up to this many bonds apart (default: 3), or no pair"
    )
    axes = ("x", "y", "z", "xy", "xz", "yz", "xyz", "none")
    add("--open", choices=axes, metavar="AXES", help="make these axes not periodic: such as z, xyz or none")
    add("--units", choices=_UNITS, help="of the file and the options (default: those that the file names)")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="NAME",
        help="a column or section to skip; repeatable",
    )


def read_inputs(arguments: argparse.Namespace) -> Inputs:
    from kiwicha.sw.lj import LennardJones, read_atoms
    from kiwicha.sw.lj.atoms import read_exclusions
    from kiwicha.sw.lj.resolve import resolve

    names = ("cutoff", "epsilon", "sigma", "mix", "shift", "tail", "coulomb")
    bonds = None if arguments.bonds is None else _BONDS.index(arguments.bonds)
    # Bad options are refused before a large file is read.
    potential = LennardJones(
        pairs=_pairs(arguments.pair), bonds=bonds, **{name: getattr(arguments, name) for name in names}
    )
    atoms = read_atoms(
        arguments.atoms,
        units=arguments.units,
        mass=getattr(arguments, "mass", None),
        open_axes=arguments.open,
        ignore=arguments.ignore,
    )
    exclude = () if arguments.exclude is None else read_exclusions(arguments.exclude)
    try:
        return Inputs(atoms, resolve(atoms, potential, exclude=exclude))
    except InputError as error:
        raise InputError(f"{arguments.atoms}: {error}") from None


def potential_figures(resolved: "Resolved") -> dict[str, Any]:
    """For a report: the potential as it was computed, whether the options or the file gave it."""
    potential, figures = resolved.potential, {}
    if not potential.pairs:
        figures |= {"epsilon": potential.epsilon, "sigma": potential.sigma}
    if mixed := resolved.mixed():
        figures |= {"mixed_pairs": mixed, "mix": potential.mix}
    figures |= {name: value for name in ("shift", "tail", "coulomb") if (value := getattr(potential, name))}
    if len(resolved.exclude):
        figures["excluded_pairs"] = len(resolved.exclude)
    return figures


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
