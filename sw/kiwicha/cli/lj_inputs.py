"""The atoms and the potential of `kiwicha lj`, from its options and its files."""

import argparse
import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from kiwicha.hw.config import InputError

if TYPE_CHECKING:
    from ase import Atoms

    from kiwicha.sw.lj.resolve import Resolved

_Entry = tuple[tuple[str, str], Any]
_FORMULAS = {"pair": "EPSILON SIGMA", "morse": "DEPTH ALPHA R0", "buckingham": "FACTOR RHO C"}
_CHARGE_NUMBERS = {
    "coulomb_constant": ("K", "(default: that of the file's units, or 14.399645 for eV and angstrom)"),
    "coulomb_cutoff": ("RC", "(default: --cutoff)"),
    "coulomb_alpha": ("ALPHA", "the screening of ewald (default: by the accuracy) or dsf (default: 2 / RC)"),
    "dielectric": ("E", "of the reaction field's medium (default: inf)"),
    "ewald_accuracy": ("SHARE", "the size of the terms that are left out (default: 1e-6)"),
    "ewald_k_cutoff": ("K", "waves with a shorter k count (default: by the accuracy)"),
}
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
    for option, values in (_FORMULAS | {"table": "FILE [SECTION]"}).items():
        usage = f"A B {values} [RC]; repeatable"
        add(f"--{option}", nargs="+", action="append", default=[], metavar="X", help=usage)
    add("--mix", choices=("geometric", "arithmetic"), help="for unlike pairs not given (default: geometric)")
    switch, as_before = argparse.BooleanOptionalAction, "(default: no, or as a trajectory has it)"
    add("--shift", action=switch, help=f"shift each pair's energy to zero at the cutoff {as_before}")
    add("--switch", type=float, metavar="R", help="fade each pair's energy to zero from R to its cutoff")
    add("--tail", action=switch, help=f"add the long-range correction to the energy {as_before}")
    add("--exclude", metavar="FILE", help="pairs to leave out: two atom indices a line, from 0")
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
    _add_charges(command)


def _add_charges(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("charges").add_argument
    methods = ("ewald", "dsf", "reaction-field", "none")
    add("--coulomb", choices=methods, help="how to sum them (default: ewald, if all axes are periodic)")
    for name, (value, meaning) in _CHARGE_NUMBERS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar=value, help=meaning)


def read_inputs(arguments: argparse.Namespace) -> Inputs:
    from kiwicha.sw.lj import Potential, read_atoms
    from kiwicha.sw.lj.atoms import read_exclusions
    from kiwicha.sw.lj.resolve import resolve

    names = ("cutoff", "epsilon", "sigma", "mix", "shift", "switch", "tail", "coulomb", *_CHARGE_NUMBERS)
    bonds = None if arguments.bonds is None else _BONDS.index(arguments.bonds)
    # Bad options are refused before a large file is read.
    pairs = _once_each(_formulas(arguments))
    potential = Potential(pairs=pairs, bonds=bonds, **{name: getattr(arguments, name) for name in names})
    atoms = read_atoms(
        arguments.atoms,
        units=arguments.units,
        mass=getattr(arguments, "mass", None),
        open_axes=arguments.open,
        ignore=arguments.ignore,
    )
    potential = dataclasses.replace(potential, pairs=_once_each([*pairs.items(), *_tables(arguments, atoms)]))
    exclude = () if arguments.exclude is None else read_exclusions(arguments.exclude)
    try:
        return Inputs(atoms, resolve(atoms, potential, exclude=exclude))
    except InputError as error:
        raise InputError(f"{arguments.atoms}: {error}") from None


def potential_figures(resolved: "Resolved") -> dict[str, Any]:
    """For a report: the potential as it was computed, whether the options or the file gave it."""
    potential, figures = resolved.potential, {}
    if not (potential.pairs or potential.pair):
        figures |= {"epsilon": potential.epsilon, "sigma": potential.sigma}
    if mixed := resolved.mixed():
        figures |= {"mixed_pairs": mixed, "mix": potential.mix}
    names = ("shift", "switch", "tail", "coulomb")
    figures |= {name: value for name in names if (value := getattr(potential, name))}
    if coulomb := resolved.coulomb:
        figures["coulomb_constant"] = coulomb.constant
        if (alpha := getattr(coulomb, "alpha", None)) is not None:
            figures["coulomb_alpha"] = alpha
    if len(resolved.exclude):
        figures["excluded_pairs"] = len(resolved.exclude)
    return figures


def _formulas(arguments: argparse.Namespace) -> Iterator[_Entry]:
    from kiwicha.sw.lj import Buckingham, Morse

    for option, form in ("pair", None), ("morse", Morse), ("buckingham", Buckingham):
        count = len(_FORMULAS[option].split())
        for words in getattr(arguments, option):
            try:
                values = [float(word) for word in words[2:]]
            except ValueError:
                values = []
            if len(values) not in (count, count + 1):
                raise InputError(f"--{option} takes A B {_FORMULAS[option]} [RC], not {' '.join(words)}")
            pair = form(*values[:3], cutoff=(*values, math.inf)[3]) if form else values
            yield (words[0], words[1]), pair


def _tables(arguments: argparse.Namespace, atoms: "Atoms") -> Iterator[_Entry]:
    from kiwicha.sw.lj import read_pair_table
    from kiwicha.sw.lj.formats.text import number
    from kiwicha.sw.lj.source import Source

    for words in arguments.table:
        cutoff = number(words[-1]) if len(words) > 3 else None
        sections = words[3 : None if cutoff is None else -1]
        if len(words) < 3 or len(sections) > 1:
            raise InputError(f"--table takes A B FILE [SECTION] [RC], not {' '.join(words)}")
        table = read_pair_table(
            words[2],
            *sections,
            species=words[:2],
            cutoff=math.inf if cutoff is None else cutoff,
            units=Source.of(atoms).units,
            ignore=arguments.ignore,
        )
        yield (words[0], words[1]), table


def _once_each(entries: Iterable[_Entry]) -> dict[tuple[str, str], Any]:
    pairs: dict[tuple[str, str], Any] = {}
    for (a, b), pair in entries:
        if pairs.setdefault((a, b), pair) is not pair and pairs[a, b] != pair:
            raise InputError(f"the pair {a} {b} is given twice, with different values; keep one")
    return pairs
