import json

import pytest

from kiwicha.sw.flow.ecp5.cells import lut_buffer
from kiwicha.sw.flow.ecp5.padding import pad_deep_logic


def chain(first, length):
    return {f"lut{net}": lut_buffer(net, net + 1) for net in range(first, first + length)}


def padded(cells, folder):
    netlist = folder / "netlist.json"
    netlist.write_text(
        json.dumps({"modules": {"top": {"attributes": {"top": "1"}, "cells": cells, "ports": {}}}})
    )
    count = pad_deep_logic(netlist)
    after = json.loads(netlist.read_text())["modules"]["top"]["cells"]
    assert {name: after.pop(name) for name in cells} == cells
    assert len(after) == count
    assert not any(cell["connections"]["Z"] for cell in after.values())
    return sorted(cell["connections"]["D"][0] for cell in after.values())


@pytest.mark.parametrize(("length", "nets"), [(4, []), (5, [11, 12, 13, 14])])
def test_only_nets_inside_deep_logic_get_an_idle_lut(tmp_path, length, nets):
    assert padded(chain(10, length) | chain(100, 2), tmp_path) == nets


def test_a_register_ends_a_path(tmp_path):
    cells = chain(10, 9)
    cells["lut14"]["type"] = "TRELLIS_FF"
    assert padded(cells, tmp_path) == []


def test_a_net_with_many_readers_gets_none(tmp_path):
    readers = {f"reader{net}": lut_buffer(12, net) for net in (50, 51)}
    assert padded(chain(10, 5) | readers, tmp_path) == [11, 13, 14]
