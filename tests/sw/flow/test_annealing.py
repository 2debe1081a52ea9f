"""The placer keeps an ECP5's rules, shortens the slow path, and gives nextpnr something that it can route."""

import itertools
import json
import re
from collections import defaultdict

import pytest
from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.pipeline import ram, register
from kiwicha.sw.flow import synthesize
from kiwicha.sw.flow.ecp5 import annealing, crowded, synthesis
from kiwicha.sw.flow.ecp5.annealing import place_logic

BLOCK_ROWS = {10, 22, 34, 46, 58, 70, 82}


def cell(kind, outputs, **inputs):
    directions = dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output")
    nets = {port: [net] for port, net in (inputs | outputs).items() if net is not None}
    return {
        "type": kind,
        "parameters": {},
        "attributes": {},
        "port_directions": directions,
        "connections": nets,
    }


def packed():
    """Between two far RAMs: adders, rows of registers with mixed controls, and a line of LUTs."""
    fresh, clock, controls = itertools.count(100), 1, [None, 2, 3]
    row = first = [next(fresh) for _ in range(10)]
    cells = {"source": cell("DP16KD", {f"DO{at}": net for at, net in enumerate(row)})}
    for stage in range(12):
        carry, sums = None, []
        for bit, net in enumerate(row):
            total, onwards, held = next(fresh), next(fresh), next(fresh)
            cells[f"add_{stage}_{bit}"] = cell("TRELLIS_COMB", {"F": total, "FCO": onwards}, A=net, FCI=carry)
            cells[f"sum_{stage}_{bit}"] = cell("TRELLIS_FF", {"Q": held}, DI=total, CLK=clock)
            carry, enable, reset = onwards, controls[bit % 3], controls[(bit + stage) // 3 % 3]
            sums.append(next(fresh))
            cells[f"loose_{stage}_{bit}"] = cell(
                "TRELLIS_FF", {"Q": sums[-1]}, M=held, CLK=clock, CE=enable, LSR=reset
            )
        row = sums
    net = first[0]
    for at in range(8):
        cells[f"line_{at}"] = cell("TRELLIS_COMB", {"F": (following := next(fresh))}, A=net, B=row[at])
        net = following
    cells["line_end"] = cell("TRELLIS_FF", {"Q": next(fresh)}, DI=net, CLK=clock)
    cells["sink"] = cell("DP16KD", {}, **{f"DI{at}": net for at, net in enumerate(row)})
    cells["source"]["attributes"]["BEL"], cells["sink"]["attributes"]["BEL"] = "X4/Y22/EBR0", "X49/Y46/EBR0"
    return cells


def sites(seed):
    """For each cell in a slice: its column and row, its number in the tile, and whether it is a LUT."""
    cells = packed()
    slowest_ns = place_logic({"cells": cells}, seed)
    found = {
        name: re.match(r"X(\d+)/Y(\d+)/SLICE(.)\.(K|FF)(\d)", each["attributes"]["BEL"])
        for name, each in cells.items()
    }
    places = {
        name: (int(at[1]), int(at[2]), 2 * "ABCD".index(at[3]) + int(at[5]), at[4] == "K")
        for name, at in found.items()
        if at
    }
    return cells, places, slowest_ns


@pytest.fixture(scope="module")
def placed():
    return sites(1)


def test_each_cell_has_a_site_that_it_may_have(placed):
    cells, places, _ = placed
    assert len(set(places.values())) == len(cells) - 2
    assert not {y for _, y, _, _ in places.values()} & BLOCK_ROWS
    for stage, bit in itertools.product(range(12), range(10)):
        x, y, _, _ = places[f"add_{stage}_0"]
        assert places[f"add_{stage}_{bit}"] == (x + bit // 8, y, bit % 8, True)
        assert places[f"sum_{stage}_{bit}"] == (x + bit // 8, y, bit % 8, False)
    shared = defaultdict(set)
    for name, (x, y, number, is_lut) in places.items():
        if not is_lut:
            shared[x, y].add(str(cells[name]["connections"].get("LSR")))
            shared[x, y, number // 2].add(str(cells[name]["connections"].get("CE")))
    assert max(map(len, shared.values())) == 1


def test_the_deep_path_is_quicker_for_its_urgency(placed, monkeypatch):
    monkeypatch.setattr(annealing, "_URGENCY_KEPT", 0)
    assert placed[2] < sites(1)[2] - 0.3


@pytest.mark.long
def test_a_seed_gives_one_placement(placed):
    assert sites(1)[1] == placed[1] != sites(2)[1]


def test_a_layout_that_changes_a_cell_is_refused(tmp_path):
    top = {"attributes": {"top": "1"}, "ports": {}, "settings": {}, "cells": packed()}
    (layout := tmp_path / "layout.json").write_text(json.dumps({"modules": {"top": top}}))
    with pytest.raises(OSError, match="changed its meaning"), crowded._laying_out(layout) as module:
        module["cells"]["line_3"]["connections"]["B"] = [100]


class Mixed(wiring.Component):
    """A block RAM, a LUT RAM, a multiplier and a counter."""

    a: In(16)
    enable: In(1)
    o: Out(32)

    def elaborate(self, platform):
        m, count = Module(), Signal(10)
        with m.If(self.enable):
            m.d.sync += count.eq(count + 1)
        large = ram(m, 1024, write=(self.enable, count, self.a), read=self.a, name="large")
        small = ram(m, 16, write=(self.enable, count, self.a), read=self.a, name="small")
        m.d.sync += self.o.eq(self.o + register(m, large * small))
        return m


@pytest.mark.long
def test_nextpnr_routes_the_placement(tmp_path, monkeypatch):
    monkeypatch.setattr(synthesis, "is_crowded", lambda *_: True)
    # The placer expects too much of so small a design. The first aim is out of reach, and the second is not.
    monkeypatch.setattr("kiwicha.sw.flow.ecp5.crowded._AIMS", (2, 0.7))
    report = synthesize(Mixed(), folder=tmp_path)
    assert (report.dsps, report.brams) == (1, 1) and report.fmax_mhz > 200
    assert "tmgfail=0" in (tmp_path / "nextpnr.log").read_text()
