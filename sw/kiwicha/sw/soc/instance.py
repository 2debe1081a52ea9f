"""An Amaranth component inside a LiteX design, as the very Verilog that Kiwicha emits."""

from collections.abc import Mapping
from typing import Any

from amaranth.lib import data, wiring
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from migen import ClockSignal, Instance, ResetSignal, Signal

from kiwicha.sim.cache import cached

from ..flow import emit


class Emitted(LiteXModule):
    """`component` as the module `name`. `ports` has a signal for each of its ports but clocks and resets.

    `domains` gives the LiteX clock domain of each of its own: `sync`, and any in its `extra_domains`.
    """

    specials: Any

    def __init__(
        self, platform: Any, component: wiring.Component, name: str, domains: Mapping[str, str]
    ) -> None:
        design, file = emit(component, name), f"{name}.v"
        folder = cached("verilog", design.text, lambda folder: (folder / file).write_text(design.text))
        platform.add_source(str(folder / file), copy=True)

        clocking = {}
        for own, domain in domains.items():
            prefix = "" if own == "sync" else f"{own}_"
            clocking |= {f"{prefix}aclk": ClockSignal(domain), f"{prefix}aresetn": ~ResetSignal(domain)}
        self.ports: dict[str, Any] = {
            port: Signal(bits, name=port) for port, bits in design.widths.items() if port not in clocking
        }
        connections = {
            f"{'i' if port in design.inputs else 'o'}_{port}": signal
            for port, signal in (self.ports | clocking).items()
        }
        self.specials += Instance(name, **connections)

    def endpoint(self, name: str) -> Any:
        """The stream `name` as LiteX's, with `data`, and `last` and `user` if it has them."""
        found = {
            part: self.ports[port]
            for part in ("data", "user", "last", "valid", "ready")
            if (port := f"{name}_t{part}") in self.ports
        }
        endpoint = stream.Endpoint([(part, len(found[part])) for part in ("data", "user") if part in found])
        incoming = name.startswith("s_axis")
        for part, port in found.items():
            outer = getattr(endpoint, part)
            self.comb += port.eq(outer) if incoming != (part == "ready") else outer.eq(port)
        if incoming and "ready" not in found:
            self.comb += endpoint.ready.eq(1)
        return endpoint


def fields(bits: Any, layout: data.Layout) -> dict[Any, Any]:
    """The slice of a Migen signal for each field of an Amaranth layout."""
    return {name: bits[field.offset : field.offset + field.width] for name, field in layout}
