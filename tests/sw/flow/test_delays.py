"""A delay's third last register is kept by all its names, so that on AMD's parts its last is a flip-flop."""

import json
import re

import pytest
from amaranth import Module
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from kiwicha.hw.pipeline import delay
from kiwicha.sw.flow import emit, map_resources


class Delayed(wiring.Component):
    a: In(data.StructLayout({"value": 3, "nothing": 0}))
    b: In(3)
    o: Out(4)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(delay(m, self.a, 6, "late").value + self.b)
        return m


def test_only_names_that_have_bits_are_kept():
    text = emit(Delayed()).text
    assert re.findall(r"keep = 1 \*\)\s+(?:\(\*.*?\*\) )?\w+ \S+ (\S+)", text) == ["late_3", r"\late_3.value"]
    assert "[-1:0]" not in text


@pytest.mark.long
def test_a_flip_flop_follows_the_shift_register(tmp_path):
    map_resources(Delayed(), "7series", folder=tmp_path)
    cells = json.loads((tmp_path / "cells.json").read_text())["design"]["num_cells_by_type"]
    assert (cells["SRL16E"], cells["FDRE"]) == (3, 3)
