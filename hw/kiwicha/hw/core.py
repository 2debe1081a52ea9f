"""What every core has in common."""

from collections.abc import Mapping
from typing import Any, ClassVar

from amaranth import Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .bus import AxiLite, RegisterTable
from .bus.bundle import Bundle
from .config import Config

__all__ = ["Core"]


class Core(wiring.Component):
    """A generator's top level: built from one configuration, controlled through `s_axil`.

    A subclass takes its configuration as its only argument, and adds its own ports as `members`:
    `m_axi` for memory, and Amaranth streams named `s_axis_*` and `m_axis_*`.
    """

    name: ClassVar[str]
    """As on the command line, such as `lj-pair`."""
    config_type: ClassVar[type[Config]]
    """The class of its configuration."""

    s_axil: Bundle
    """AXI4-Lite, for the registers."""
    irq: Signal
    """High while an event or error stands that `irq_enable` lets through."""

    def __init__(self, config: Any, members: Mapping[str, wiring.Member] | None = None) -> None:
        if not isinstance(config, self.config_type):
            raise TypeError(f"{self.name} needs a {self.config_type.__name__}, not {config!r}")
        self.config: Any = config
        self.registers = self.register_table(config)
        bus = AxiLite(address_bits=self.registers.address_bits)
        super().__init__({"s_axil": In(bus), **(members or {}), "irq": Out(1)})

    @classmethod
    def register_table(cls, config: Any) -> RegisterTable:
        """The registers of this configuration. Drivers call it without building the core."""
        raise TypeError(f"{cls.__name__} must define register_table")

    @property
    def extra_domains(self) -> tuple[str, ...]:
        """Clock domains besides `sync`. In Verilog each has `NAME_aclk` and `NAME_aresetn`."""
        return ()

    @property
    def port_domains(self) -> Mapping[str, str]:
        """The domain of each stream that is not in `sync`."""
        return {}
