"""The check of the flow's edits passes buffers and copies, and nothing else."""

import json

import pytest

from kiwicha.sw.flow.ecp5.cells import lut_buffer
from kiwicha.sw.flow.ecp5.edits import editing

CLOCK, PIN, FIRST, SECOND, OUTPUT, COPY, BUFFERED = range(2, 9)


def register(source, target):
    return {
        "type": "TRELLIS_FF",
        "parameters": {"REGSET": "RESET"},
        "attributes": {},
        "port_directions": {"CLK": "input", "DI": "input", "Q": "output"},
        "connections": {"CLK": [CLOCK], "DI": [source], "Q": [target]},
    }


@pytest.fixture
def netlist(tmp_path):
    cells = {"a": register(PIN, FIRST), "b": register(FIRST, SECOND), "c": register(SECOND, OUTPUT)}
    top = {"attributes": {"top": "1"}, "ports": {"o": {"bits": [OUTPUT]}}, "cells": cells}
    (path := tmp_path / "netlist.json").write_text(json.dumps({"modules": {"top": top}}))
    return path


def edit(cells):
    cells |= {"copy": register(FIRST, COPY), "buffer": lut_buffer(COPY, BUFFERED)}
    cells["idle"] = lut_buffer(FIRST, None)
    cells["c"]["connections"]["DI"] = [BUFFERED]
    cells["a"]["attributes"]["BEL"] = "somewhere"


def test_buffers_and_copies_are_saved(netlist):
    with editing(netlist) as top:
        edit(top["cells"])
    assert json.loads(netlist.read_text())["modules"]["top"] == top


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("cells copy connections DI", [PIN]),
        ("cells copy connections DI", [COPY]),
        ("cells copy connections CLK", [PIN]),
        ("cells copy connections Q", [SECOND]),
        ("cells copy parameters REGSET", "SET"),
        ("cells buffer parameters INIT", "0" * 8 + "1" * 8),
        ("cells buffer connections D", [FIRST]),
        ("cells buffer connections D", [BUFFERED]),
        ("cells buffer connections A", [PIN]),
        ("cells buffer type", "PFUMX"),
        ("cells idle connections Z", [BUFFERED]),
        ("cells c connections DI", [99]),
        ("cells c connections Q", [99]),
        ("cells a type", "LUT4"),
        ("cells", {}),
        ("ports o bits", [SECOND]),
    ],
)
def test_any_other_change_is_refused_and_not_saved(netlist, place, value):
    before, (*way, last) = netlist.read_text(), place.split()
    with pytest.raises(OSError, match="changed its meaning"), editing(netlist) as part:
        edit(part["cells"])
        for step in way:
            part = part[step]
        part[last] = value
    assert netlist.read_text() == before
