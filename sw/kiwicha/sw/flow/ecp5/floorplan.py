"""Choose the site of each DSP block and block RAM of an ECP5-85F, before nextpnr places the rest.

Left alone, nextpnr piles the logic up beside the pins, and a core that needs most of the DSP blocks
reaches them over wires that are too long, and too many to route. Fixed blocks pull the logic to them.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from ..netlist import Cell, connections
from .replication import replicate_registers

# Blocks lie in rows, in groups of four that are nine columns wide, on both sides of the clock spine.
_GROUPS = (*range(4, 59, 9), *range(69, 115, 9))
_SITES = {
    "MULT18X18D": [(x + n, y, f"MULT18_{n}") for y in (10, 34, 58) for x in _GROUPS for n in (0, 1, 4, 5)],
    "DP16KD": [(x + 2 * n, y, f"EBR{n}") for y in (22, 46, 70, 82) for x in _GROUPS for n in range(4)],
}
BLOCKS = tuple(_SITES)
ROWS, COLUMNS = 96, 127
_MOST_SINKS = 300  # Past this, a net is a clock or a reset, which reaches everywhere anyway.
_SWEEPS = 1000


def logic_tiles() -> NDArray[np.bool_]:
    """By row and column, whether a tile has slices. The rim has pins, and some rows have blocks."""
    found = np.zeros((ROWS, COLUMNS), bool)
    found[2:-2, 2:-2] = True
    found[[y for sites in _SITES.values() for _, y, _ in sites]] = False
    return found


def _springs(cells: Sequence[Cell]) -> Any:
    """The Laplacian of a spring from each net's driver to each of its sinks."""
    drivers, sinks = connections(cells)
    readers = {net: sorted({pin.cell for pin in sinks[net]}) for net in drivers}
    edges = [
        (drivers[net], reader, len(found) ** -0.5)
        for net, found in readers.items()
        if len(found) <= _MOST_SINKS
        for reader in found
    ]
    starts, ends, weights = zip(*edges, strict=True)
    graph = sparse.coo_array((weights, (starts, ends)), shape=(len(cells), len(cells)))
    graph = graph + graph.T
    return (sparse.diags_array(graph.sum(axis=1)) - graph).tocsr()


def _at_rest(springs: Any, blocks: NDArray[np.intp]) -> NDArray[np.float64]:
    """Where each cell comes to rest, as weights of the blocks' places."""
    free = np.setdiff1d(np.arange(springs.shape[0]), blocks)
    # A slight pull to the origin gives a place to logic that touches no block.
    inner = (springs[free][:, free] + 1e-9 * sparse.eye_array(len(free))).tocsc()
    solver = splu(inner, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    weights = np.empty((springs.shape[0], len(blocks)))
    weights[blocks], weights[free] = np.eye(len(blocks)), -solver.solve(springs[free][:, blocks].toarray())
    return weights


def expected_places(cells: Sequence[Cell]) -> NDArray[np.complex128]:
    """Where each cell comes to rest among the fixed blocks, as x + iy."""
    blocks = [index for index, cell in enumerate(cells) if cell["type"] in BLOCKS]
    sites = (map(int, re.findall(r"\d+", cells[block]["attributes"]["BEL"])[:2]) for block in blocks)
    places = np.array([complex(*site) for site in sites])
    return (_at_rest(_springs(cells), np.array(blocks)) @ places).round(3).astype(np.complex128)


def _anneal(
    springs: NDArray[np.float64], places: NDArray[np.complex128], kinds: Sequence[slice], seed: int
) -> None:
    """Swap `places` within each kind, to lessen the springs' energy."""
    rng, own = np.random.default_rng(seed), springs.diagonal()
    stiffness = own[:, None] + own - 2 * springs
    pull = springs @ places
    typical = own[own > 0].mean()
    for temperature in np.geomspace(1000 * typical, typical, _SWEEPS):
        for kind in kinds:
            used = kind.start + np.flatnonzero(own[kind] > 0)
            noise = temperature * rng.gumbel(size=(len(used), kind.stop - kind.start))
            for block, luck in zip(used, noise, strict=True):
                step = places[kind] - places[block]
                change = (step.conj() * (2 * (pull[block] - pull[kind]) + step * stiffness[block, kind])).real
                other = kind.start + (change - luck).argmin()
                pull += (springs[block] - springs[other]) * (places[other] - places[block])
                places[block], places[other] = places[other], places[block]


def _fix_blocks(cells: Sequence[Cell], seed: int) -> NDArray[np.complex128]:
    """Give each block a `BEL` attribute. Returns where each cell is expected, as x + iy."""
    # Slots that no block takes have no springs, so a swap with one is a move to an empty site.
    blocks, slots, kinds, names = [], [], [], {}
    for kind, sites in _SITES.items():
        found = [index for index, cell in enumerate(cells) if cell["type"] == kind]
        kinds.append(slice(len(names), len(names) + len(sites)))
        blocks += found
        slots += range(len(names), len(names) + len(found))
        names |= {complex(x, y): f"X{x}/Y{y}/{name}" for x, y, name in sites}

    all_springs = _springs(cells)
    weights = _at_rest(all_springs, np.array(blocks))
    springs = np.zeros((len(names), len(names)))
    # Rounding keeps the last bits of the machine's linear algebra from steering the search.
    springs[np.ix_(slots, slots)] = (all_springs[blocks] @ weights).round(6)
    np.fill_diagonal(springs, springs.diagonal() - springs.sum(axis=1))
    places = np.array(list(names))
    _anneal(springs, places, kinds, seed)
    for block, slot in zip(blocks, slots, strict=True):
        cells[block]["attributes"]["BEL"] = names[places[slot]]
    return (weights @ places[slots]).round(3).astype(np.complex128)


def plan_floor(module: dict[str, Any], *, seed: int = 1) -> None:
    """Fix the blocks of `module`, and copy its busiest registers."""
    replicate_registers(module, _fix_blocks(list(module["cells"].values()), seed))
