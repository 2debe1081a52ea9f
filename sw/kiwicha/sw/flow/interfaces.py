"""A core's ports, gathered into the buses that vendors' tools connect."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

Kind = Literal["clock", "reset", "interrupt", "axi4lite", "axi4", "axi4stream", "wire"]
BURSTS_IN_FLIGHT = 16
"""What an interconnect is told to take each way. At its default of one or two, a core would mostly wait."""


@runtime_checkable
class Generated(Protocol):
    """What the flow needs to know of a `Core`, or of another top level, whose `registers` may be `None`."""

    @property
    def name(self) -> str: ...
    @property
    def config(self) -> Any: ...
    @property
    def registers(self) -> Any: ...
    @property
    def extra_domains(self) -> tuple[str, ...]: ...
    @property
    def port_domains(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class Interface:
    name: str
    kind: Kind
    clock: str
    """The name of its clock's port."""
    ports: Mapping[str, str]
    """The name of the port for each role, such as `awaddr`."""

    @property
    def reset(self) -> str:
        return self.clock.replace("aclk", "aresetn")

    @property
    def is_bus(self) -> bool:
        return self.kind.startswith("axi")

    @property
    def is_manager(self) -> bool:
        return self.name.startswith("m_") or self.kind == "interrupt"


def _bus_kind(name: str) -> Kind | None:
    if name.startswith(("s_axis", "m_axis")):
        return "axi4stream"
    return "axi4lite" if name == "s_axil" else "axi4" if name == "m_axi" else None


def interfaces(core: Generated, ports: Mapping[str, object]) -> list[Interface]:
    """Each of the emitted `ports` in exactly one interface."""
    found: list[Interface] = []
    buses: dict[str, dict[str, str]] = {}
    for port in ports:
        stem, _, role = port.rpartition("_")
        if kind := _bus_kind(stem):
            if stem not in buses:
                domain = core.port_domains.get(stem)
                clock = f"{domain}_aclk" if domain else "aclk"
                found.append(Interface(stem, kind, clock, buses.setdefault(stem, {})))
            buses[stem][role] = port
        elif role == "aclk":
            found.append(Interface(port, "clock", port, {"clk": port}))
        elif role == "aresetn":
            found.append(Interface(port, "reset", port.replace("aresetn", "aclk"), {"rst": port}))
        elif port == "irq":
            found.append(Interface(port, "interrupt", "aclk", {"interrupt": port}))
        else:
            found.append(Interface(port, "wire", "aclk", {port: port}))
    return found


def clock_parameters(clock: Interface, among: list[Interface]) -> dict[str, str]:
    """How Vivado learns which buses and which reset a clock has."""
    buses = [each.name for each in among if each.is_bus and each.clock == clock.name]
    return {"ASSOCIATED_BUSIF": ":".join(buses), "ASSOCIATED_RESET": clock.reset}
