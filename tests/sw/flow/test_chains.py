"""The mapped cells, in Yosys's own models of them, are proved equal to what they replace."""

import copy
import itertools
import json

import pytest

from kiwicha.sw.flow import tools
from kiwicha.sw.flow.ecp5.chain_proof import unproved
from kiwicha.sw.flow.ecp5.chains import BLACK_BOXES, map_chains, open_boxes

OPERANDS = "a[4:0]", "~a[3:0]", "{a[1], 2'b10, ~a[0]}", "$signed(a[2:0])"
OTHERS = "b[4:0]", "{~b[2:0], 1'b1}", "5'd18", "$signed(b[3:0])"
RESULTS = [
    *((width, f"{a} {sign} {b}") for a, b, sign, width in itertools.product(OPERANDS, OTHERS, "+-", (5, 6))),
    *((1, f"16'h6c1b >> {index}") for index in ("a[3:0]", "{~b[0], a[1:0]}", "{b[1], 1'b1, a[0]}")),
]


def source():
    ports = "".join(f", output [{width - 1}:0] y{at}" for at, (width, _) in enumerate(RESULTS))
    body = "".join(f"assign y{at} = {text};\n" for at, (_, text) in enumerate(RESULTS))
    return f"module gold(input [4:0] a, b, input junk{ports});\n{body}endmodule\n"


def prove(folder, module):
    (folder / "gate.json").write_text(json.dumps({"modules": {"gate": module}}))
    models = (
        "read_verilog -defer -I+/lattice +/lattice/cells_sim_ecp5.v; read_verilog gold.v; read_json gate.json"
    )
    check = "miter -equiv -make_assert gold gate miter; hierarchy -top miter; proc; flatten -wb; opt -fast"
    tools.run_yosys(f"{models}; {check}; sat -verify -prove-asserts miter", [], folder)


def arithmetic(kind, first_sum, sums, signed):
    flag = str(int(signed))
    ports = {"A": [2, 3, 4], "B": [9, 6, "1", 7], "Y": list(range(first_sum, first_sum + sums))}
    return {"type": kind, "parameters": {"A_SIGNED": flag, "B_SIGNED": flag}, "connections": ports}


@pytest.mark.parametrize(
    ("name", "port", "value"),
    [
        ("add.0", "INIT0", list("1" * 16)),
        ("add.2", "INIT1", list("1" * 16)),
        ("add.2", "A0", [2]),
        ("add.2", "S0", [99]),
        ("add.4", "CIN", [99]),
        ("sub.low", "D", [6]),
        ("sub.0", "INIT0", list("0" * 16)),
        ("sub.4", "C1", [2]),
        ("table", "A", [7]),
        ("table", "INIT", list("0" * 16)),
        ("not", "A", [2]),
    ],
)
def test_each_mapping_is_proved_and_a_wrong_one_is_seen(name, port, value):
    table = arithmetic("$shr", 30, 1, False)
    table["connections"]["A"] = list("0110110000011011")
    cells = {"add": arithmetic("$add", 10, 5, False), "sub": arithmetic("$sub", 20, 6, True), "table": table}
    cells["not"] = {"type": "$not", "connections": {"A": [5], "Y": [9]}}
    before = copy.deepcopy(cells)
    map_chains({"cells": cells, "netnames": {}})
    assert unproved(before, cells) is None
    cells[name]["connections"][port] = value
    assert unproved(before, cells)


@pytest.mark.long
def test_chains_and_tables_are_what_they_replace(tmp_path):
    (tmp_path / "gold.v").write_text(source())
    (tmp_path / "boxes.v").write_text(BLACK_BOXES)
    tools.run_yosys(
        "hierarchy -top gold; proc; wreduce; opt_clean; write_json flat.json", ["gold.v"], tmp_path
    )
    module = json.loads((tmp_path / "flat.json").read_text())["modules"]["gold"]
    map_chains(module)
    assert {cell["type"] for cell in module["cells"].values()} == {"boxed_CCU2C", "boxed_LUT4", "$not"}
    (tmp_path / "flat.json").write_text(json.dumps({"modules": {"gate": module}}))
    tools.run_yosys(
        "hierarchy -top gate; opt_clean; write_json flat.json", ["boxes.v", "flat.json"], tmp_path
    )
    module = json.loads((tmp_path / "flat.json").read_text())["modules"]["gate"]
    open_boxes(module)

    # On the chip, the carry into a chain's first cell is whatever its neighbour gives.
    carries = [cell for cell in module["cells"].values() if cell["type"] == "CCU2C"]
    for ports in (cell["connections"] for cell in carries):
        ports["CIN"] = module["ports"]["junk"]["bits"] if ports["CIN"] == ["x"] else ports["CIN"]
        for port in [port for port, nets in ports.items() if nets == ["x"]]:
            del ports[port]
    prove(tmp_path, module)

    carries[0]["parameters"]["INIT1"] = "1" * 16
    with pytest.raises(OSError, match="proof did fail"):
        prove(tmp_path, module)
