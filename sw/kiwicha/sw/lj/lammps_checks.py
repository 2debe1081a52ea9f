"""Find what a LAMMPS input asks for that `fix external` would get wrong without a word."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from kiwicha.hw.config import InputError

# Fixes act in the order of their definition, and these read or replace the force so far.
_NEED_ALL_FORCES = re.compile(
    r"(setforce|aveforce|planeforce|lineforce|manifoldforce|freeze|shake|rattle|ilves|rigid|poems|store/force"
    r"|flow/gauss|neb|tmd|pafi|pimd|ipi|brownian/none)(/|$)".replace("|brownian/none", "")
)
_PER_ATOM = re.compile(r"(pe/atom|pe/mol|(centroid/)?stress/|heat/flux|group/group|force/tally)")


def _defined(lmp: Any, category: str) -> list[tuple[str, str]]:
    """The ID and the style of each fix or compute. It takes a command, so never ask during a run."""
    with tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch:
        file = Path(scratch) / "info"
        lmp.command(f'info {category} out overwrite """{file}"""')
        return re.findall(r"^\w+\[ *\d+\]: +(\S+?), +style = (\S+?),", file.read_text(), re.MULTILINE)


def check_earlier_fixes(lmp: Any) -> None:
    for name, style in _defined(lmp, "fixes"):
        if _NEED_ALL_FORCES.match(style):
            raise InputError(
                f"fix {name} ({style}) would not see the core's forces; define it after LammpsForces"
            )


def per_atom_computes(lmp: Any) -> list[str]:
    """A warning for each compute that needs more than the core's totals."""
    return [
        f"compute {name} ({style}) leaves out the core's pairs: it gives energy and stress only as totals"
        for name, style in _defined(lmp, "computes")
        if _PER_ATOM.match(style)
    ]


def check_styles(lmp: Any) -> list[str]:
    """Refuses what is surely wrong, and returns warnings of what may be."""
    if lmp.extract_global("respa_levels"):
        raise InputError("run_style respa never asks fix external for new forces; use run_style verlet")
    style = lmp.extract_global("pair_style") or "none"
    if re.match(r"none|zero|coul/", style):
        return []
    if style.startswith("lj/"):
        types, epsilon = range(1, lmp.extract_setting("ntypes") + 1), lmp.extract_pair("epsilon")
        if epsilon is None or any(epsilon[a][b] for a in types for b in types if a <= b):
            raise InputError(
                f"pair_style {style} is still on, so pairs would count twice; use pair_style zero"
            )
    return [
        f"pair_style {style} is on, and its forces add to the core's; use pair_style zero if they should not"
    ]


def _shells(bonds: NDArray[Any]) -> Iterator[NDArray[np.int64]]:
    """The pairs of IDs that are one bond apart by the shortest way, then two, and so on."""
    ids, ends = np.unique(bonds.ravel(), return_inverse=True)
    step = sparse.csr_array((np.ones(len(bonds), bool), (ends[::2], ends[1::2])), shape=(len(ids),) * 2)
    step = step + step.T
    reached = shell = sparse.eye_array(len(ids), dtype=bool, format="csr")
    while True:
        shell = (shell @ step) > reached
        reached = reached + shell
        yield ids[np.column_stack(sparse.triu(shell).nonzero())].astype(np.int64)


def special_pairs(lmp: Any, *, overridden: bool) -> tuple[NDArray[np.int64], list[str]]:
    """The IDs of the pairs to which `special_bonds` gives no weight, and any warning.

    Other weights than 0 and 1 are refused, unless the caller has `overridden` them with exclusions of its
    own.
    """
    weights, warnings = list(lmp.extract_global("special_lj"))[1:], []
    pairs = [np.zeros((0, 2), np.int64)]
    if lmp.extract_global("nbonds") and weights != [1, 1, 1]:
        while weights[-1] == 1:
            weights.pop()
        bonds = np.reshape(lmp.gather_bonds()[1], (-1, 3))[:, 1:]
        shells = list(zip(weights, _shells(bonds), strict=False))
        pairs += [shell for weight, shell in shells if weight == 0]
        partial = {weight for weight, shell in shells if len(shell)} - {0, 1}
        if partial:
            cause = f"special_bonds gives pairs the weight {min(partial)}, and the core counts all or nothing"
            if not overridden:
                raise InputError(f"{cause}; use weights of 0 and 1")
            warnings.append(f"{cause}; those that are not in exclude count whole")
    return np.vstack(pairs), warnings
