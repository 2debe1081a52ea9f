"""`kiwicha verilog BLOCK`, and the names inside the Verilog."""

import re

import pyslang
import pytest
from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kiwicha.cli.blocks import BLOCKS
from kiwicha.sw.flow import emit
from tests.support import kiwicha


@pytest.mark.parametrize(
    "block", [pytest.param(block, marks=[pytest.mark.long] * (block != "read-engine")) for block in BLOCKS]
)
def test_each_block_is_a_module_with_names_from_its_source(block, tmp_path):
    figures = kiwicha("verilog", block, "-o", tmp_path, "--json").json
    compilation = pyslang.ast.Compilation()
    compilation.addSyntaxTree(pyslang.syntax.SyntaxTree.fromFile(figures["file"]))
    assert [each.name for each in compilation.getRoot().topInstances] == [figures["module"]]
    assert not [each.code for each in compilation.getAllDiagnostics() if each.isError()]
    assert not re.findall(r"port\$|\$signal", (tmp_path / f"{figures['module']}.v").read_text())


def test_settings_reach_the_block(tmp_path):
    outcome = kiwicha("verilog", "write-engine", "-o", tmp_path, "--set", "data_bits=256", "--name", "mine")
    assert "output [255:0] m_axi_wdata;" in (tmp_path / "mine.v").read_text()
    assert "data_bits" not in outcome.stdout


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--set=longest_burst=3", "power of two"),
        ("--set=pes=2", "data_bits"),
        ("--preset=small", "no presets"),
    ],
)
def test_refusals_write_nothing(option, words, tmp_path):
    kiwicha("verilog", "read-engine", "-o", tmp_path, option).assert_refused(words)
    assert not list(tmp_path.iterdir())


class Inner(wiring.Component):
    weights: In(data.ArrayLayout(4, 2))
    o: Out(4)

    def elaborate(self, platform):
        m = Module()
        value = self.weights[0] ^ self.weights[1]
        for stage in [Signal(4, name="product"), Signal(4, name="product"), Signal(4)]:
            m.d.sync += stage.eq(value)
            value = stage
        m.submodules.table = table = Memory(shape=4, depth=16, init=range(16))
        entry = table.read_port()
        m.d.comb += [entry.addr.eq(value), self.o.eq(entry.data)]
        return m


class Outer(wiring.Component):
    i: In(4)
    o: Out(4)

    def elaborate(self, platform):
        m = Module()
        m.submodules.inner = inner = Inner()
        m.d.comb += [inner.weights.eq(Cat((self.i + 1)[:4], ~self.i)), self.o.eq(inner.o)]
        return m


def test_inner_ports_and_registers_are_named_after_the_source():
    inner = emit(Outer()).text.partition("module \\kiwicha_block.core.inner ")[2]
    assert set(re.findall(r"input (?:\S+ )?(\S+);", inner)) == {"clk", "rst", "weights__0", "weights__1"}
    registers = set(re.findall(r"(\S+) +<= ", inner))
    assert len(registers) == 4 and {"product", "product_2", "o$register"} < registers
    assert "$signal" not in inner
