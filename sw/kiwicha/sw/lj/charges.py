"""Settle how the atoms' charges are summed, from what the caller and the file say."""

import logging
import math
import re
from typing import Any

import numpy as np
from ase import Atoms

from kiwicha.hw.config import InputError

from .coulomb import Coulomb, DampedShiftedForce, Ewald, ReactionField
from .curves import Floats
from .formats.units import coulomb_constant
from .potential import COULOMB_METHODS, Potential
from .source import Source

ALONE = "to leave them out, add --coulomb none (in Python, coulomb='none')"
EWALD_ACCURACY = 1e-6
_TUNING = {name for names in COULOMB_METHODS.values() for name in names}
# LAMMPS's styles for point charges in a vacuum. The first few differ from Ewald's sum only in their error.
_LIKE_EWALD = re.compile(r".*coul/(long|long/cs|msm)")
_CUT_SHORT = re.compile(r".*coul/(cut|dsf|wolf)")
_log = logging.getLogger("kiwicha")


def charge_fields(atoms: Atoms, source: Source, asked: Potential) -> dict[str, Any]:
    """The potential's fields on charges. `coulomb` stays `None` only if there are no charges."""
    before = source.settings
    method = asked.coulomb or before.get("coulomb")
    # A trajectory's tuning holds only for its own method.
    kept = {name: before.get(name) if method == before.get("coulomb") else None for name in _TUNING}
    fields = {name: kept[name] if getattr(asked, name) is None else getattr(asked, name) for name in _TUNING}
    if method == "none":
        return fields | {"coulomb": method}
    if np.any(atoms.arrays.get("dipoles", 0)):
        raise InputError(f"the atoms have dipoles, which are not computed; {ALONE}")
    if not (charges := atoms.get_initial_charges()).any():
        if asked.coulomb:
            _log.warning("The atoms have no charges for --coulomb %s to sum", method)
        return fields | {"coulomb": None}
    if charges.ndim != 1 or not np.abs(charges).max() < 1e60:
        raise InputError("the atoms' charges must be one finite number each")

    method = _method(atoms, source, method)
    if method == "ewald" and abs(net := charges.sum()) > 1e-4 * np.abs(charges).max():
        _log.info("The charges add up to %g, so Ewald's sum has a background that cancels them", net)
    constant = asked.coulomb_constant or before.get("coulomb_constant") or _constant(source)
    return fields | {"coulomb": method, "coulomb_constant": constant}


def _method(atoms: Atoms, source: Source, given: str | None) -> str:
    style = source.charge_style or "coul/long"
    if "tip4p" in style:
        raise InputError(
            f"the file's style {style} moves the charges off their atoms, and we do not; {ALONE}"
        )
    if not atoms.pbc.all() and given in (None, "ewald"):
        raise InputError(
            "the atoms have charges, and Ewald's sum needs a cell that is periodic on all axes; "
            f"add --coulomb dsf or --coulomb reaction-field, or {ALONE}"
        )
    if given is None and _CUT_SHORT.fullmatch(style):
        _log.warning("The file names %s, and its charges get Ewald's sum; --coulomb gives another", style)
    elif given is None and not _LIKE_EWALD.fullmatch(style):
        raise InputError(
            f"the file's charges act by {style}, which is not computed; "
            f"choose a sum with --coulomb, or {ALONE}"
        )
    return given or "ewald"


def _constant(source: Source) -> float:
    if source.units is None and "units" in source.doubts:
        raise InputError(
            "the atoms have charges, and their file names no units; "
            f"add --units real, metal or lj, or --coulomb-constant, or {ALONE}"
        )
    return coulomb_constant(source.units or "ase")


def charges_of(atoms: Atoms, potential: Potential) -> Floats | None:
    """Those that a resolved `potential` sums."""
    return None if potential.coulomb in (None, "none") else np.array(atoms.get_initial_charges(), float)


def coulomb_of(potential: Potential) -> Coulomb | None:
    """That of a resolved `potential`."""
    if potential.coulomb in (None, "none") or potential.coulomb_constant is None:
        return None
    constant, cutoff = float(potential.coulomb_constant), float(potential.coulomb_cutoff or potential.cutoff)
    alpha = potential.coulomb_alpha
    if potential.coulomb == "reaction-field":
        return ReactionField(constant, float(potential.dielectric or math.inf), cutoff=cutoff)
    if potential.coulomb == "dsf":
        return DampedShiftedForce(constant, 2 / cutoff if alpha is None else float(alpha), cutoff=cutoff)
    if cutoff == math.inf:
        raise InputError("cutoff must be finite in a periodic cell, not inf")
    # Both sums fall off as a Gaussian, and are cut where it has fallen to the accuracy.
    accuracy = potential.ewald_accuracy or EWALD_ACCURACY
    widths = math.sqrt(-math.log(accuracy))
    alpha = float(alpha or widths / cutoff)
    return Ewald(constant, alpha, potential.ewald_k_cutoff or 2 * alpha * widths, accuracy, cutoff=cutoff)
