"""Emit a component as self-contained Verilog, with the port names that AXI tools expect."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth import ClockDomain, Const, Module, Signal, Value
from amaranth.hdl._ir import PortDirection
from amaranth.lib import data, wiring

from kiwicha.hw.config import InputError

from ..files import PathLike, write_generated
from .backend import convert
from .interfaces import Generated, clock_parameters, interfaces
from .keywords import KEYWORDS

_STREAM_NAMES = {"payload": "tdata", "valid": "tvalid", "ready": "tready"}


@dataclass(frozen=True)
class Verilog:
    """The source `text` of the top module `name`, with its ports' widths."""

    name: str
    text: str
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]

    @property
    def widths(self) -> Mapping[str, int]:
        return {**self.inputs, **self.outputs}


def _ports(component: wiring.Component) -> Iterator[tuple[str, Value, bool]]:
    """Each port's name, its value in the component, and whether it is an input."""
    for path, member, port in component.signature.flatten(component):
        *stem, leaf = map(str, path)
        parts: dict[str, Any] = {leaf: port}
        if stem and stem[0].startswith(("s_axis", "m_axis")):
            fields = {name for name, _ in member.shape} if isinstance(member.shape, data.Layout) else set()
            if "data" in fields and fields <= {"data", "last", "user"}:
                parts = {f"t{name}": port[name] for name in ("data", "last", "user") if name in fields}
            else:
                parts = {_STREAM_NAMES.get(leaf, leaf): port}
        for name, part in parts.items():
            value = Value.cast(part)
            if len(value) and not isinstance(value, Const):
                yield "_".join([*stem, name]), value, member.flow == wiring.In


def module_name(component: wiring.Component, name: str | None) -> str:
    """`name` once checked, or else the default for `component`."""
    if name is None:
        return (
            f"kiwicha_{component.name.replace('-', '_')}"
            if isinstance(component, Generated)
            else "kiwicha_block"
        )
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name) or name in KEYWORDS:
        raise InputError(
            f"{name!r} cannot name a Verilog module; use up to 100 letters, digits and underscores, "
            "with no digit first, and no keyword"
        )
    return name


def _without_x(module: str) -> str:
    """One module's text, mended so that a four-state simulator starts from known values."""
    # A memory's read register has no initial value, and giving it one in synthesis would cost logic.
    module = re.sub(
        r"^ *reg (?:\[\d+:0\] )?(_\d+_);$",
        r"\g<0> `ifndef SYNTHESIS initial \1 = 0; `endif",
        module,
        flags=re.MULTILINE,
    )
    # Yosys wakes `always @*` blocks through a dummy register. Icarus sees that only as a statement.
    dummy = re.search(r"reg (\\\$auto\$verilog_backend\S+) +=\s*0;", module)
    if dummy is None:
        return module
    module = module.replace(dummy[0], f"reg {dummy[1]} ;\n  initial {dummy[1]} = 0;")
    # It leaves the dummy out of blocks of one statement, which then stay X until an input changes.
    wake = f"always @* begin `ifndef SYNTHESIS if ({dummy[1]} ) begin end `endif"
    return re.sub(r"always @\*(\n.*;)$", lambda block: f"{wake}{block[1]} end", module, flags=re.MULTILINE)


def _with_named_read_registers(module: str) -> str:
    """Yosys calls a memory's read register `_12_`. Call it after the signal that it drives."""
    drives = {
        number: name
        for name, number in re.findall(r"^ *assign (\w+) = (_\d+_);$", module, flags=re.MULTILINE)
    }
    names = {
        number: f"{drives[number]}$register"
        for number in re.findall(r"^ *reg (?:\[\d+:0\] )?(_\d+_);", module, flags=re.MULTILINE)
        if number in drives
    }
    return re.sub(r"(?<![\w.$])_\d+_\b", lambda found: names.get(found[0], found[0]), module)


def _associate_clocks(core: Generated, ports: Mapping[str, Signal]) -> None:
    """Vivado infers the buses from their names, but with two clocks it must be told which has which."""
    found = interfaces(core, ports)
    for clock in (each for each in found if each.kind == "clock"):
        parameters = ", ".join(f"{key} {value}" for key, value in clock_parameters(clock, found).items())
        ports[clock.name].attrs["X_INTERFACE_INFO"] = f"xilinx.com:signal:clock:1.0 {clock.name} CLK"
        ports[clock.name].attrs["X_INTERFACE_PARAMETER"] = parameters


def emit(component: wiring.Component, name: str | None = None) -> Verilog:
    """`component` as the module `name`, clocked by `aclk` and reset synchronously by `aresetn`.

    A port's name is its path, joined by underscores. A stream called `s_axis_*` or `m_axis_*` gets
    `tdata` (padded to whole bytes), `tvalid` and `tready`; if its payload is a struct of `data` with
    `last` or `user`, it gets `tlast` or `tuser` too. The text is the same on every run.
    """
    name = module_name(component, name)
    top: Any = Module()
    inputs: dict[str, Signal] = {}
    outputs: dict[str, Signal] = {}
    for domain_name in ("sync", *getattr(component, "extra_domains", ())):
        prefix = "" if domain_name == "sync" else f"{domain_name}_"
        domain: Any = ClockDomain(domain_name)
        top.domains += domain
        clock, reset = Signal(name=f"{prefix}aclk"), Signal(name=f"{prefix}aresetn")
        inputs |= {clock.name: clock, reset.name: reset}
        top.d.comb += [domain.clk.eq(clock), domain.rst.eq(~reset)]
    top.submodules.core = component
    for port, value, is_input in _ports(component):
        signal = Signal(-(-len(value) // 8) * 8 if port.endswith("_tdata") else len(value), name=port)
        (inputs if is_input else outputs)[port] = signal
        top.d.comb += value.eq(signal) if is_input else signal.eq(value)
    if isinstance(component, Generated) and component.extra_domains:
        _associate_clocks(component, inputs | outputs)

    ports: Any = {port: (signal, PortDirection.Input) for port, signal in inputs.items()}
    ports |= {port: (signal, PortDirection.Output) for port, signal in outputs.items()}
    text = convert(top, name, ports)
    modules = re.split(r"^(?=module )", text, flags=re.MULTILINE)
    text = "".join(_with_named_read_registers(_without_x(module)) for module in modules)
    # Yosys declares a name for each signal of no width, and never uses it.
    text = re.sub(r"^ *wire \[-1:0\] \S+ ?;\n", "", text, flags=re.MULTILINE)
    header = "// Generated by Kiwicha. SPDX-License-Identifier: BSD-2-Clause\n"
    if isinstance(component, Generated):
        header += f"// {component.config}\n"
    widths = ({port: len(signal) for port, signal in group.items()} for group in (inputs, outputs))
    return Verilog(name, header + text, *widths)


def write_verilog(component: wiring.Component, folder: PathLike = ".", name: str | None = None) -> Path:
    """Write `emit`'s text to `folder/MODULE.v`, and return that path."""
    design = emit(component, name)
    return write_generated(folder, {f"{design.name}.v": design.text.encode()})[0]
