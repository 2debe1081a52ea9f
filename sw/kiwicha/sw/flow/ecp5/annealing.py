"""Place the LUTs and flip-flops of a packed netlist around its fixed blocks, for the quickest clock.

nextpnr's placers leave a few paths of a full chip far slower than the rest, and take minutes as
WebAssembly. Here each wire gains weight for as long as it lies on a slow path. The moves are in `anneal.c`.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kiwicha.sim.c_compiler import compile_c
from kiwicha.sim.cache import cached

from ..netlist import Cell
from .floorplan import BLOCKS, COLUMNS, ROWS, expected_places, logic_tiles
from .slices import IN_SLICES, TILE_SLOTS, controls, groups, site_name
from .timing_graph import timing_graph

_ROUNDS = 250
_MOVES_A_CELL = 6
"""In each round."""
_TEMPERATURES = 0.5, 0.03
"""The first and the last, as the delay that a move may typically add to a wire of weight 1, in ns."""
_REACHES = 10, 1.6
"""The first and the last, in tiles."""
_SLOW = 0.65
"""Of the slowest path's delay. A wire on a path that takes longer gains urgency."""
_URGENCY_KEPT = 0.97
"""From one round to the next."""
_EASY_DEMAND = 70
"""Wires over a tile. Above it, the rent rises in the tiles within reach."""
_RENT_GAIN, _RENT_KEPT, _RENT_REACH = 0.1, 0.95, 3
_EASY_PINS, _CROWDING_COST = 30, 0.01
_SPREAD, _SETTLED = 0.15, 0.8
"""The share of the rounds after which the first heap has spread, and after which little moves."""


def _record(whole: str, real: str = "") -> np.dtype[Any]:
    return np.dtype(
        [(name, np.int32) for name in whole.split()] + [(name, np.float32) for name in real.split()]
    )


# These are as in `anneal.c`.
_CELL = _record("x y before after tile_controls slice_controls pins first_link end_link slot")
_WIRE = _record("driver load", "weight urgency path_ns")
_LINK = _record("other wire", "weight")
_STEP = _record("start end wire", "cell_ns")
_ARRAYS = (
    "cells",
    "wires",
    "links",
    "steps",
    "slots",
    "is_logic",
    "rent",
    "span_ns",
    "arrival_ns",
    "remaining_ns",
)
_COUNTS = "movable", "wire_count", "link_count", "step_count", "net_count", "columns", "rows", "easy_pins"


class _Chip(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in _ARRAYS),
        *((name, ctypes.c_int32) for name in _COUNTS),
        ("crowding_cost", ctypes.c_float),
        ("random", ctypes.c_uint64),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    source = Path(__file__).with_name("anneal.c")
    # A fused multiply-add would round differently from machine to machine.
    options = "-O2", "-ffp-contract=off", "-shared", "-fPIC", "-o", "anneal.so"
    folder = cached("annealer", (source.read_bytes(), options), lambda to: compile_c(to, *options, source))
    return ctypes.CDLL(str(folder / "anneal.so"))


class _Annealer:
    """`cells` has those in slices first, and then the fixed blocks."""

    def __init__(self, cells: Sequence[Cell], movable: int, seed: int) -> None:
        wires, steps = timing_graph(cells)
        self.cells, self.wires = np.zeros(len(cells), _CELL), np.zeros(len(wires), _WIRE)
        self.wires["driver"], self.wires["load"], nets = np.array(wires).T
        self._net_starts = np.flatnonzero(np.diff(nets, prepend=-1))
        self._loads = loads = np.diff(self._net_starts, append=len(wires))
        # The loads of one net share much of its wiring.
        self.wires["weight"] = np.repeat(1 / np.sqrt(loads), loads)
        self._link()
        self._describe(cells[:movable])

        self.steps = np.array(steps, _STEP)
        nets = int(self.steps["end"].max()) + 1
        self.arrival_ns, self.remaining_ns = np.zeros((2, nets), np.float32)
        self.slots, self.is_logic = np.full(ROWS * COLUMNS * TILE_SLOTS, -1, np.int32), logic_tiles()
        self.rent = np.zeros((ROWS, COLUMNS), np.float32)
        # Fitted to routed wires: the first tiles cost twice what later ones do.
        distance = np.arange(COLUMNS)
        self.span_ns = (0.05 * distance + 0.05 * np.minimum(distance, 4)).astype(np.float32)
        counts = movable, len(wires), len(self.links), len(steps), nets, COLUMNS, ROWS, _EASY_PINS
        arrays = (getattr(self, name).ctypes.data for name in _ARRAYS)
        self._random = np.random.default_rng(seed)
        self._chip = ctypes.pointer(
            _Chip(*arrays, *counts, _CROWDING_COST, int(self._random.integers(2**63)))
        )

    def _link(self) -> None:
        ends = np.concatenate([self.wires["driver"], self.wires["load"]])
        order = np.argsort(ends, kind="stable")
        self.links = np.zeros(len(ends), _LINK)
        self.links["other"], self.links["wire"] = (
            np.roll(ends, len(self.wires))[order],
            order % len(self.wires),
        )
        bounds = np.searchsorted(ends[order], np.arange(len(self.cells) + 1))
        self.cells["first_link"], self.cells["end_link"] = bounds[:-1], bounds[1:]

    def _describe(self, cells: Sequence[Cell]) -> None:
        numbers: dict[object, int] = {None: 0}
        found = [[numbers.setdefault(each, len(numbers)) for each in controls(cell)] for cell in cells]
        own = self.cells[: len(cells)]
        own["tile_controls"], own["slice_controls"] = np.array(found).T
        own["pins"] = [1 + sum(bool(cell["connections"].get(port)) for port in "ABCDM") for cell in cells]

    def settle(self, together: list[dict[int, int]], places: NDArray[np.complex128]) -> None:
        """Put each group as near its expected place as there is room, the largest first."""
        self.cells["x"], self.cells["y"] = places.real.round(), places.imag.round()
        shuffled = (together[at] for at in self._random.permutation(len(together)))
        for group in sorted(shuffled, key=len, reverse=True):
            slots, members = (np.array(list(each), np.int32) for each in (group, group.values()))
            self.cells["before"][members], self.cells["after"][members] = slots, slots.max() - slots
            first, members = self.cells[group[0]], members[slots.argsort()]
            if not _library().settle(
                self._chip, members.ctypes, len(members), int(first["x"]), int(first["y"])
            ):
                raise OSError("the chip has no room for this design; choose a smaller configuration")

    def _demand(self) -> NDArray[np.float64]:
        """The wire over each tile, in tiles' widths, if a net spreads evenly over its box."""
        box = []
        for axis in "yx":
            drivers, loads = (self.cells[axis][self.wires[end]] for end in ("driver", "load"))
            box += [
                pick.reduceat(pick(drivers, loads), self._net_starts) for pick in (np.minimum, np.maximum)
            ]
        top, bottom, left, right = box[0], box[1] + 1, box[2], box[3] + 1
        # A net with many ends is longer than its box is round.
        length = (bottom - top + right - left - 2) * np.maximum(0.25 + 0.41 * np.sqrt(self._loads + 1), 1)
        density, corners = length / ((bottom - top) * (right - left)), np.zeros((ROWS + 1, COLUMNS + 1))
        for y, x, sign in (top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1):
            np.add.at(corners, (y, x), sign * density)
        return ndimage.uniform_filter(corners.cumsum(0).cumsum(1)[:-1, :-1], 5)

    def _time(self) -> float:
        """Make the wires of slow paths more urgent. Gives the slowest path's delay."""
        _library().time_paths(self._chip)
        paths = self.wires["path_ns"]
        lateness = np.maximum(paths / paths.max() - _SLOW, 0) / (1 - _SLOW)
        self.wires["urgency"] = _URGENCY_KEPT * self.wires["urgency"] + lateness * lateness
        return float(paths.max())

    def _raise_rents(self) -> None:
        """Drive cells away from where too many wires pass, which would take the router many rounds."""
        excess = ndimage.gaussian_filter(np.maximum(self._demand() / _EASY_DEMAND - 1, 0), _RENT_REACH)
        self.rent[:] = _RENT_KEPT * self.rent + _RENT_GAIN * excess.round(4)

    def anneal(self, movable: int) -> float:
        """Leaves the quickest of the last rounds' placements in `cells`, and gives its delay."""
        allowances = -np.log(np.linspace(0, 1, 4096)[1:]).round(4)
        schedule = (np.geomspace(*ends, _ROUNDS).round(4) for ends in (_TEMPERATURES, _REACHES))
        best, quickest = self.cells, np.inf
        for done, (temperature, reach) in enumerate(zip(*schedule, strict=True)):
            if (slowest := self._time()) < quickest and done > _SETTLED * _ROUNDS:
                best, quickest = self.cells.copy(), slowest
            if done > _SPREAD * _ROUNDS:
                self._raise_rents()
            scaled = (temperature * allowances).astype(np.float32)
            _library().shake(self._chip, _MOVES_A_CELL * movable, round(reach), scaled.ctypes, len(scaled))
        self.cells = best
        return quickest


def place_logic(module: dict[str, Any], seed: int) -> float:
    """Give a site to each LUT and flip-flop of `module`, and estimate its slowest path in ns.

    nextpnr has packed it, and its blocks have their sites.
    """
    names = sorted(name for name, cell in module["cells"].items() if cell["type"] in IN_SLICES)
    movable = [module["cells"][name] for name in names]
    blocks = [cell for _, cell in sorted(module["cells"].items()) if cell["type"] in BLOCKS]
    annealer = _Annealer(movable + blocks, len(movable), seed)
    annealer.settle(list(groups(names, movable)), expected_places(movable + blocks))
    slowest_ns = annealer.anneal(len(movable))
    for cell, (x, y, slot) in zip(movable, annealer.cells[["x", "y", "slot"]].tolist(), strict=False):
        cell["attributes"]["BEL"] = site_name(cell, x, y, slot % TILE_SLOTS)
    return slowest_ns
