import re
from collections import Counter

import numpy as np
import pytest

from kiwicha.sw.flow.ecp5.floorplan import plan_floor

CLOCK, OTHER_CLOCK, PIN = 9001, 9002, 9003


def _cell(kind, source, target, clock=CLOCK, **parameters):
    return {
        "type": kind,
        "attributes": {},
        "parameters": parameters,
        "port_directions": {"DI": "input", "CLK": "input", "Q": "output"},
        "connections": {"DI": [source], "CLK": [clock], "Q": [target]},
    }


def _chain(*stages):
    """Cells one behind another, each given by its kind and options. The last drives net 2."""
    nets = [stages[0][1].pop("source", "0"), *range(5000, 4999 + len(stages)), 2]
    return {
        f"stage{at}": _cell(kind, nets[at], nets[at + 1], **options)
        for at, (kind, options) in enumerate(stages)
    }


def _planned(cells):
    top = {"cells": cells, "netnames": {}}
    plan_floor(top)
    return top["cells"]


def test_a_chain_of_blocks_gets_distinct_neighbouring_sites():
    """The blocks are joined only through registers, and listed in a random order."""
    kinds = ["MULT18X18D", "TRELLIS_FF", "DP16KD", "TRELLIS_FF", "MULT18X18D", "TRELLIS_FF"] * 70
    cells = {str(n): _cell(kinds[n], int(n), int(n) + 1) for n in np.random.default_rng(0).permutation(420)}
    cells["loose"] = _cell("LUT4", 1000, 1001)
    cells = _planned(cells)
    sites = [cells[str(n)]["attributes"]["BEL"] for n in range(0, 420, 2)]
    assert len(set(sites)) == len(sites)
    assert [("EBR" in site) for site in sites] == [kind == "DP16KD" for kind in kinds[::2]]
    assert not cells["1"]["attributes"]
    places = np.array([re.match(r"X(\d+)/Y(\d+)", site).groups() for site in sites], dtype=int)
    # A row of DSP blocks is 12 from a row of RAMs, and two random sites are about 50 apart.
    assert np.linalg.norm(np.diff(places, axis=0), axis=1).mean() < 14


FF, LUT = ("TRELLIS_FF", {}), ("LUT4", {"clock": "0"})
FOREIGN, SET_AT_ANY_TIME = ("TRELLIS_FF", {"clock": OTHER_CLOCK}), ("TRELLIS_FF", {"SRMODE": "ASYNC"})
FEEDS = {
    "from a register": ([FF, FF], 4),
    "from a register behind logic": ([FF, LUT, FF, FF], 4),
    "from logic": ([LUT, FF], 1),
    "from another clock": ([FOREIGN, FF], 1),
    "a second stage": ([FOREIGN, FF, FF], 1),
    "a second stage behind logic": ([FOREIGN, LUT, LUT, FF, FF], 1),
    "a second stage behind a RAM": ([("DP16KD", {"clock": OTHER_CLOCK}), FF, FF], 1),
    "a second stage behind a pin": ([("TRELLIS_FF", {"source": PIN}), FF], 1),
    "a third stage": ([FOREIGN, FF, FF, FF], 4),
    "a reset's second stage": ([SET_AT_ANY_TIME] * 2, 1),
    "a reset's third stage": ([SET_AT_ANY_TIME] * 3, 4),
}


@pytest.mark.parametrize(("stages", "copies"), FEEDS.values(), ids=FEEDS)
def test_a_busy_register_is_copied_unless_logic_drives_it_or_it_synchronises(stages, copies):
    cells = _chain(*((kind, dict(options)) for kind, options in stages))
    source = cells[f"stage{len(stages) - 1}"]["connections"]["DI"]
    cells |= {f"ram{n}": _cell("DP16KD", 2, 3 + n) for n in range(40)}
    cells = _planned(cells)

    drivers = {cell["connections"]["Q"][0]: cell for cell in cells.values()}
    assert len(drivers) == len(cells)
    nets = Counter(cells[f"ram{n}"]["connections"]["DI"][0] for n in range(40))
    assert list(nets.values()) == [40 // copies] * copies
    assert all(drivers[net]["connections"]["DI"] == source for net in nets)


def test_a_reset_gets_fewer_copies():
    cells = {"before": _cell("TRELLIS_FF", "0", 1), "reset": _cell("TRELLIS_FF", 1, 2)}
    cells |= {"ram": _cell("DP16KD", 1, 3), "dsp": _cell("MULT18X18D", 3, 4)}
    for n in range(1024):
        cells[f"held{n}"] = held = _cell("TRELLIS_FF", "0", 5 + n)
        held["port_directions"]["LSR"], held["connections"]["LSR"] = "input", [2]
    cells = _planned(cells)
    assert len({cells[f"held{n}"]["connections"]["LSR"][0] for n in range(1024)}) == 4
