"""Refuse what the cores would leave out, and each guess about a file that would change the result."""

import itertools
import logging
import math
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .formats.lammps_styles import NEARLY_PLAIN, UNNAMED
from .formats.units import units_named
from .neighbours import check_positions, find_pairs
from .potential import LennardJones
from .source import Source

_log = logging.getLogger("kiwicha")
# Enough to tell how far apart atoms are.
_SAMPLE = 2000
_FEW = 8
# Less than that of helium in angstrom, and more than the smallest of a system in reduced units.
_ANGSTROM_SIGMA = 2


def file_pairs(source: Source, potential: LennardJones, is_whole: bool) -> list[list[Any]]:
    """The file's coefficients, if they are ours. `is_whole` says that the caller's replace them all."""
    style = source.style
    if style == UNNAMED and max(row[4] for row in source.pairs if row[4:]) == potential.cutoff:
        style = None
    if style is None or (NEARLY_PLAIN.fullmatch(style) and potential.coulomb == "none"):
        return source.pairs
    if style.startswith("lj/charmm/") and potential.switch is not None:
        return source.pairs
    if is_whole:
        return []
    cure = "for another in its place, give --epsilon and --sigma, or each --pair or --table"
    if style == UNNAMED:
        raise InputError(
            "the file's pair coefficients name no style, and their third number may not be a cutoff; "
            f"name it in a comment, as in 'Pair Coeffs # lj/cut', or {cure}"
        )
    if NEARLY_PLAIN.fullmatch(style):
        cure = "it ends otherwise than at a plain cutoff; for Lennard-Jones alone, add --coulomb none"
    if style.startswith("lj/charmm/"):
        raise InputError(
            f"the file does not tell where its potential {style} begins to fade; add --switch R, "
            "or for a plain cutoff --switch 0, or for that without the charges --coulomb none"
        )
    raise InputError(f"the file's potential is {style}, which is not computed; {cure}")


def _sigmas(potential: LennardJones) -> list[float]:
    """Those of the pairs that interact, or else a single 0."""
    return [curve.scales()[1] for curve in potential.curves()] or [0]


def check_lengths(atoms: Atoms, source: Source, potential: LennardJones) -> None:
    """GROMACS's files become angstrom, and their users think in nm."""
    if "nm" not in source.doubts or not (sigma := max(_sigmas(potential))):
        return
    check_positions(atoms.positions)
    sample: Any = atoms[:_SAMPLE]
    reach = min(potential.cutoff, 4 * sigma)
    if 1 <= sigma < potential.cutoff and (len(atoms) < 2 or len(find_pairs(sample, reach).first)):
        return
    raise InputError(
        f"sigma {sigma:g} and the cutoff {potential.cutoff:g} look like nm, and the file became angstrom; "
        "add --units gromacs for nm and kJ/mol, or --units ase for angstrom and eV"
    )


def check_axes(atoms: Atoms, source: Source, potential: LennardJones) -> None:
    """LAMMPS gives a plane a thin periodic box, and its data files do not say which axes are open."""
    if source.open_axes is not None or len(atoms) < 2:
        return
    if hugged := "".join(
        axis for axis, periodic in zip("xyz", atoms.pbc, strict=True) if periodic and axis in source.doubts
    ):
        raise InputError(
            f"the box is shrunk around the atoms along {hugged}, so they would meet their images; "
            f"add --open {hugged}, or if it is periodic --open none"
        )
    for at, (axis, length) in enumerate(zip("xyz", atoms.cell.lengths(), strict=True)):
        thin = potential.cutoff if axis == "z" and "plane" in source.doubts else max(_sigmas(potential))
        if atoms.pbc[at] and 0 < length <= min(thin, potential.cutoff) and not np.ptp(atoms.positions[:, at]):
            raise InputError(
                f"all atoms have one {axis}, and would meet their own images {length:g} away; "
                f"add --open {axis} for two dimensions (in Python, turn pbc off), or for three --open none"
            )


def check_first_version(atoms: Atoms, source: Source, cutoff: float) -> None:
    """Such a trajectory has no potential, but its energy tells whether that was the default one."""
    if source.first_energy[1:] != [float(np.abs(atoms.positions).sum())]:
        return
    cutoffs = (cutoff, 2.5, 3.0)
    squares = find_pairs(atoms, max(cutoffs)).squared_distances()
    for reach, shift, tail in itertools.product(cutoffs, (0, 1), (0, 1)[: 1 + int(atoms.pbc.all())]):
        table, s6 = LennardJones(cutoff=reach).table(["X"]), squares[squares < reach**2] ** -3.0
        terms = 4 * s6 * (s6 - 1) - shift * table.energy_at_cutoff().item()
        beyond = table.tail(np.array([len(atoms)]), atoms.get_volume())[0] if tail else 0
        if math.isclose(terms.sum() + beyond, source.first_energy[0], abs_tol=1e-4 * np.abs(terms).sum()):
            return
    raise InputError(
        "this trajectory is of version 1, which holds no potential, and its energy is not that of "
        "epsilon and sigma 1; give the run's --epsilon and --sigma, or each --pair"
    )


def check_motion(atoms: Atoms, potential: LennardJones, *, keeps_velocities: bool) -> None:
    """What matters only once the atoms move."""
    source = Source.of(atoms)
    if potential.bonds != 0 and (source.has_angles or np.any(atoms.arrays.get("bonds", "_") != "_")):
        raise InputError(
            "the atoms have Bonds or Angles, whose forces are not computed, so molecules would fall apart; "
            "run them in LAMMPS with LammpsForces, or for free atoms add --bonds none (in Python, bonds=0)"
        )
    if keeps_velocities:
        _check_velocities(source, potential)
    for name in {"vel", "velo", "velocities", "mass"} & set(atoms.arrays):
        if not atoms.has("masses" if name == "mass" else "momenta") and (keeps_velocities or name == "mass"):
            raise InputError(f"ASE leaves the array {name} unused; read the file with read_atoms")
    if atoms.has("masses"):
        return
    is_physical = units_named(source.units).femtosecond and "units" not in source.doubts
    if "masses" in source.doubts or (is_physical and not atoms.numbers.all()):
        raise InputError(
            "the file does not tell the atoms' masses; add --mass (in Python, read_atoms takes mass)"
        )
    if not atoms.numbers.all():
        _log.info("Atoms that are no elements have the mass 1; --mass sets another")


def _check_velocities(source: Source, potential: LennardJones) -> None:
    if "vectors" in source.doubts:
        raise InputError(
            "the file's columns 5 to 7 may be velocities; if so, put Properties=species:S:1:pos:R:3:vel:R:3 "
            "in its comment, and if not, add --kt or --ignore 5"
        )
    in_angstrom = "units" in source.doubts and min(_sigmas(potential)) > _ANGSTROM_SIGMA
    if "velocities" in source.doubts and (in_angstrom or "reduced" in source.doubts):
        raise InputError(
            "the file names no units, and its masses or sigma are those of real atoms, so its velocities are "
            "not clear; add --units real or metal, or for consistent units --units lj"
        )


def check_heating(atoms: Atoms) -> None:
    """LAMMPS's planes are periodic along z, in a box of any thickness. A few atoms may be flat by chance."""
    source = Source.of(atoms)
    is_flat = atoms.pbc[2] and len(atoms) > _FEW and not np.ptp(atoms.positions[:, 2])
    if is_flat and "plane" in source.doubts and source.open_axes is None:
        raise InputError(
            "all atoms have one z, and heat would move them out of that plane; "
            "add --open z for two dimensions (in Python, turn pbc off), or for three --open none"
        )


def still_axes(atoms: Atoms, *, keeps_velocities: bool = True) -> NDArray[np.bool_]:
    """The open axes along which all atoms have one place and no speed. A plane or a chain stays one."""
    flat = ~atoms.pbc & (np.ptp(atoms.positions, axis=0) == 0) & (len(atoms) > 1)
    if keeps_velocities:
        flat &= ~atoms.get_momenta().any(axis=0)
    # With no cell to go by, two atoms always lie in a line and three in a plane.
    if not atoms.pbc.any():
        opened = Source.of(atoms).open_axes or ""
        if 0 < len(opened) < 3:
            flat &= [axis in opened for axis in "xyz"]
        elif len(atoms) <= 3 or flat.sum() > 1:
            flat[:] = False
    return flat
