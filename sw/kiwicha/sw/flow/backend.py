"""Amaranth's Verilog back end, made repeatable, readable, and quick on large memories."""

import os
import re
from typing import Any
from unittest import mock

from amaranth.back import rtlil, verilog  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.hdl import _ir, _nir
from amaranth.lib import cdc  # pyright: ignore[reportAttributeAccessIssue]

from kiwicha.hw.pipeline.registers import CUTS_DELAY, DELAY_MARK

from .names import name_ports, name_signals

_compute_ports = _ir._compute_ports  # pyright: ignore[reportAttributeAccessIssue]
# The write port follows. A ROM has none, and keeps its zeros in synthesis too.
_ZERO_ROWS = re.compile(
    r"  initial begin\n(?:    (?P<name>\S+ ?)\[(?P<last>\d+)\] = \d+'[hd]0+;\n)++  end\n(?=  always )"
)
_KEPT_WITH_FIELDS = re.compile(
    rf"(?P<whole>\(\* {DELAY_MARK} = 1 \*\)\n(?:  (?:\(\*|input|output).*\n)*"
    r"  (?:reg|wire) (?:\[\S+ )?(?P<name>\w+)[ ;].*\n)"
    r"(?P<fields>(?:  wire (?:\S+ )?\\(?P=name)[.\[].*\n)+)"
)


class _Emitter(rtlil.ModuleEmitter):  # pyright: ignore[reportAttributeAccessIssue]
    def emit_memory(self, cell_idx: int, cell: Any) -> None:
        """Amaranth makes an object of each bit of a memory, which takes 20 seconds a megabyte."""
        if any(cell.init) or not cell.width * cell.depth:
            return super().emit_memory(cell_idx, cell)
        size = cell.width * cell.depth
        ports = {
            "ADDR": self.sigspec(),
            "DATA": f"{size}'{'0' * size}",
            "EN": f"{cell.width}'{'1' * cell.width}",
        }
        shape = {"ABITS": 0, "WIDTH": cell.width, "WORDS": cell.depth, "PRIORITY": 0}
        self.builder.cell(
            "$meminit_v2", ports=ports, parameters={"MEMID": self.memories[cell_idx].memid, **shape}
        )


def _add_vendors_attributes(netlist: Any) -> None:
    """Say in Vivado's and Quartus's words what the source says in Amaranth's and Yosys's."""
    for cell in netlist.cells:
        if "no_rw_check" in getattr(cell, "attributes", ()):
            cell.attributes = {**cell.attributes, "ramstyle": "no_rw_check", "rw_addr_collision": "no"}
    for signal in netlist.signals:
        if signal.name.startswith("stage") and signal.src_loc[0] == cdc.__file__:
            signal.attrs["ASYNC_REG"] = "TRUE"
            signal.attrs["altera_attribute"] = "-name SYNCHRONIZER_IDENTIFICATION FORCED"


def _end_delays_in_flip_flops(netlist: Any) -> None:
    """Give `CUTS_DELAY` to the register two stages before each that logic reads, by all its names."""
    cells = netlist.cells

    def before(net: Any) -> Any:
        """What a register takes in, if `net` leaves one."""
        if net is None or not net.is_cell or not isinstance(cells[net.cell], _nir.FlipFlop):
            return None
        return cells[net.cell].data[net.bit]

    logic = (cell for cell in cells if not isinstance(cell, _nir.FlipFlop))
    third_lasts = (before(before(net)) for cell in logic for net in cell.input_nets())
    marked = {net.cell for net in third_lasts if before(net) is not None}
    for signal, nets in netlist.signals.items():
        if nets and all(net.is_cell and net.cell in marked for net in nets):
            signal.attrs.update(CUTS_DELAY)


def _keep_fields(register: re.Match[str]) -> str:
    """A structure's fields are further names for its bits, unless they have none."""
    attributes = "".join(f"(* {name} = {value} *) " for name, value in CUTS_DELAY.items())
    return register["whole"] + re.sub(r"wire (?!\[-1:)", f"{attributes}wire ", register["fields"])


def _finish(netlist: Any) -> None:
    _add_vendors_attributes(netlist)
    _end_delays_in_flip_flops(netlist)
    name_signals(netlist)
    _compute_ports(netlist)
    name_ports(netlist)


def _clearing_loop(rows: re.Match[str]) -> str:
    """A line a row makes most of a file and of its build time. Only simulators need the zeros."""
    label = re.sub(r"\W", "_", rows["name"].strip("\\ "))
    return (
        "`ifndef SYNTHESIS\n  // synthesis translate_off\n"
        f"  initial begin : clear_{label}\n    integer _row;\n"
        f"    for (_row = 0; _row <= {rows['last']}; _row = _row + 1) {rows['name']}[_row] = 0;\n"
        "  end\n  // synthesis translate_on\n`endif\n"
    )


def without_brackets(text: str) -> str:
    """Verilog or RTLIL with each name such as `data[1]`, which Amaranth gives an array's item, as `data.1`.

    Yosys calls bit 1 of `data` the same while it maps LUTs, and fails if the two meet.
    """
    return re.sub(r"\\[^\s\[]*\[\S*", lambda name: name[0].replace("[", ".").replace("]", ""), text)


def convert(top: Any, name: str, ports: Any) -> str:
    """The Verilog of `top`, with no path of this machine in it."""
    # Another Yosys on `PATH` would emit other text.
    with (
        mock.patch.dict(os.environ, AMARANTH_USE_YOSYS="builtin"),
        mock.patch.object(rtlil, "ModuleEmitter", _Emitter),
        mock.patch.object(_ir, "_compute_ports", _finish),
    ):
        try:
            text = verilog.convert(top, name=name, ports=ports, emit_src=False, strip_internal_attrs=True)
        except verilog.YosysError as error:
            cause = str(error).strip().rpartition("\n")[2].strip()
            raise OSError(f"Yosys could not write the Verilog: {cause or 'it was killed'}") from None
    text = _KEPT_WITH_FIELDS.sub(_keep_fields, text)
    return without_brackets(_ZERO_ROWS.sub(_clearing_loop, text))
