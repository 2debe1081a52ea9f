"""Registers move into the multipliers where that changes nothing, and the check sees where it would."""

import copy
import json

import pytest

from kiwicha.sw.flow import find_part
from kiwicha.sw.flow.ecp5.edits import difference
from kiwicha.sw.flow.ecp5.mapping import map_ecp5
from kiwicha.sw.flow.ecp5.packing import drop_unused_carries, move_registers_into_multipliers

ALL, OPERANDS, PRODUCT = {"INPUTA", "INPUTB", "OUTPUT"}, {"INPUTA", "INPUTB"}, {"OUTPUT"}
# What is clocked, what else is, the output, and the registers that may move.
CASES = {
    "plain": ("a <= x; b <= y; p <= a * b;", "", "p", ALL),
    "shared_operand": ("a <= x; b <= y; p <= a * b;", "", "{p, a}", ALL),
    "cut": ("a <= x; b <= y; p <= a * b >> 4;", "", "p[7:0]", ALL),
    "enabled_operand": ("if (e) a <= x; b <= y; p <= a * b;", "", "p", PRODUCT),
    "one_operand": ("a <= x; p <= a * y;", "", "p", PRODUCT),
    "constant_one": ("a <= x; b <= y; p <= a * {1'b1, b};", "", "p", PRODUCT),
    "cleared_product": ("a <= x; b <= y; p <= e ? 0 : a * b;", "", "p", OPERANDS),
    "product_read_early": ("a <= x; b <= y; p <= a * b;", "", "{p, 16'd0 + a * b}", OPERANDS),
    "two_clocks": ("p <= a * b;", "always @(posedge e) begin a <= x; b <= y; end", "p", PRODUCT),
    "falling_edge": ("a <= x; b <= y;", "always @(negedge clk) p <= a * b;", "p", OPERANDS),
    "starts_at_one": ("a <= x; b <= y; p <= a * b;", "initial a = 1;", "p", PRODUCT),
}


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    folder, count = tmp_path_factory.mktemp("packing"), len(CASES)
    modules = [
        f"""module {name}(input clk, e, input [7:0] x, y, output [31:0] o);
            reg [7:0] a, b; reg [15:0] p; always @(posedge clk) begin {clocked} end {more} assign o = {shown};
        endmodule"""
        for name, (clocked, more, shown, _) in CASES.items()
    ]
    uses = (
        f"{name} {name}(clk, e, x[{8 * n} +: 8], y[{8 * n} +: 8], o[{32 * n} +: 32]);"
        for n, name in enumerate(CASES)
    )
    (folder / "top.v").write_text(f"""{" ".join(modules)}
        module top(input clk, e,
            input [{8 * count - 1}:0] x, y, output [{32 * count - 1}:0] o, output [7:0] s);
            {"".join(uses)} assign s = x[7:0] + y[7:0];
        endmodule""")
    map_ecp5(folder, "top", ["top.v"], find_part("LFE5U-45F-7"), "it")
    return json.loads((folder / "netlist.json").read_text())["modules"]["top"]


@pytest.fixture
def packed(mapped):
    module = copy.deepcopy(mapped)
    drop_unused_carries(module)
    move_registers_into_multipliers(module)
    return module


def cells(module, kind):
    return [cell for cell in module["cells"].values() if cell["type"] == kind]


def block(module, case):
    pin = module["ports"]["x"]["bits"][8 * list(CASES).index(case)]
    nets = [[pin]] + [
        cell["connections"]["Q"] for cell in cells(module, "TRELLIS_FF") if cell["connections"]["DI"] == [pin]
    ]
    return next(
        cell
        for cell in cells(module, "MULT18X18D")
        if cell["connections"]["B0"] in nets or cell["connections"]["A0"] in nets
    )


def test_only_plain_registers_move(mapped, packed):
    assert difference(mapped, packed) is None
    for case, (*_, registers) in CASES.items():
        assert {
            name for name in ALL if f"REG_{name}_CLK" in block(packed, case)["parameters"]
        } == registers, case
    assert len(cells(packed, "TRELLIS_FF")) < len(cells(mapped, "TRELLIS_FF")) / 2


def test_only_the_last_carry_is_dropped(mapped, packed):
    assert [cell["connections"]["COUT"] for cell in cells(packed, "CCU2C")].count(["x"]) == 1
    next(cell for cell in cells(packed, "CCU2C") if cell["connections"]["COUT"] != ["x"])["connections"][
        "COUT"
    ] = ["x"]
    assert difference(mapped, packed)


@pytest.mark.parametrize(
    ("case", "part", "name", "value"),
    [
        ("plain", "parameters", "REG_OUTPUT_CLK", "NONE"),
        ("plain", "parameters", "REG_INPUTA_CLK", "CLK1"),
        ("plain", "parameters", "REG_INPUTB_CE", "CE1"),
        ("plain", "parameters", "REG_PIPELINE_CLK", "CLK0"),
        ("plain", "parameters", "GSR", "ENABLED"),
        ("plain", "connections", "CE0", ["0"]),
        ("plain", "connections", "RST0", ["1"]),
        ("plain", "connections", "CLK0", ["0"]),
        ("plain", "connections", "A3", ["0"]),
        ("plain", "connections", "A12", ["1"]),
        ("plain", "connections", "P3", [10**6]),
        ("plain", "connections", "SIGNEDA", ["1"]),
        ("enabled_operand", "parameters", "REG_INPUTA_CLK", "CLK0"),
        ("cleared_product", "parameters", "REG_OUTPUT_CLK", "CLK0"),
    ],
)
def test_a_wrong_move_is_seen(mapped, packed, case, part, name, value):
    block(packed, case)[part][name] = value
    assert difference(mapped, packed)


def test_a_register_that_may_not_move_is_seen_to_have_moved(mapped, monkeypatch):
    monkeypatch.setattr("kiwicha.sw.flow.ecp5.packing._PLAIN", {})
    module = copy.deepcopy(mapped)
    move_registers_into_multipliers(module)
    assert difference(mapped, module)
