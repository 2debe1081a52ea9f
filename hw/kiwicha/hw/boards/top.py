"""The boards, and a top level for each through amaranth-boards."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from amaranth import ClockDomain, Elaboratable, Module, Signal
from amaranth.build import Attrs, Pins, PinsN, Resource
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer

from ..config import InputError
from ..core import Core
from ..link.protocol import DEFAULT_BAUD
from ..link.targets import RESET_CYCLES
from .pll import Pll
from .system import BoardSystem

DEFAULT_CLOCK_MHZ = 50
_LEAST_DIVISOR, _BAUD_TOLERANCE = 8, 0.02


@dataclass(frozen=True)
class Board:
    """A platform of amaranth-boards, and which of its resources the top level uses."""

    name: str
    """As `--board` takes it."""
    part: str
    """The FPGA, with its speed grade."""
    platform_path: str
    """The platform's class, as `module:name`."""
    reset_button: str
    """The name of its resource."""
    leds: tuple[tuple[str, int, str | None], ...]
    """The resource, number and subsignal of the one that shows the clock running, then that for `irq`."""
    loader_name: str
    """What openFPGALoader calls the board."""
    most_baud: int = 12_000_000
    """Of its USB serial converter."""
    second_reset_pin: str | None = None
    """A pin that also resets the core while it is low."""
    high_pin: str | None = None
    """A pin that must be driven high."""
    advice: str = ""
    """What to know when loading it."""

    def platform(self) -> Any:
        """A new platform. Needs amaranth-boards."""
        platform = pkgutil.resolve_name(self.platform_path)()
        levels = Attrs(IO_TYPE="LVCMOS33", PULLMODE="UP")
        if self.second_reset_pin:
            platform.add_resources(
                [Resource("second_reset", 0, PinsN(self.second_reset_pin, dir="i"), levels)]
            )
        if self.high_pin:
            platform.add_resources([Resource("held_high", 0, Pins(self.high_pin, dir="o"), levels)])
        return platform


BOARDS: Mapping[str, Board] = {
    "ecpix5": Board(
        name="ecpix5",
        part="LFE5UM5G-85F-8",
        platform_path="amaranth_boards.ecpix5:ECPIX585Platform",
        reset_button="rst",
        leds=(("rgb_led", 0, "g"), ("rgb_led", 1, "b")),
        loader_name="ecpix5",
        # amaranth-boards resets from AB1 and LiteX from N5. Microwatt wires both as inputs, active low.
        second_reset_pin="N5",
        advice="Revision r03 needs --board ecpix5_r03. Its serial port is its third, and the first is JTAG",
    ),
    "ulx3s": Board(
        name="ulx3s",
        part="LFE5U-85F-6",
        platform_path="amaranth_boards.ulx3s:ULX3S_85F_Platform",
        reset_button="button_fire",
        leds=(("led", 0, None), ("led", 1, None)),
        loader_name="ulx3s",
        most_baud=3_000_000,
        # The ESP32's GPIO0. Left open, the ESP32 may load another bitstream.
        high_pin="L2",
    ),
}


def find_board(name: str) -> Board:
    """The board `name`, which may also be written as on its box: `ECPIX-5 85`, `ULX3S-85F`."""
    plain = "".join(filter(str.isalnum, name.lower())).removesuffix("85f").removesuffix("85")
    if plain not in BOARDS:
        raise InputError(f"there is no board {name!r}; choose from {', '.join(BOARDS)}")
    return BOARDS[plain]


class BoardTop(Elaboratable):
    """A `BoardSystem` on the pins of `board`, with a PLL. Build it with `board.platform()`.

    It holds `core` and `memory_bytes` of block RAM, runs at `clock_mhz`, and talks to the host at `baud`.
    It stays in reset until the PLL has locked, and while the board's button is held.
    """

    def __init__(
        self,
        board: Board,
        core: Core,
        *,
        memory_bytes: int,
        clock_mhz: float = DEFAULT_CLOCK_MHZ,
        baud: int = DEFAULT_BAUD,
    ) -> None:
        self.board = board
        self.pll = Pll(input_mhz=round(board.platform().default_clk_frequency / 1e6), output_mhz=clock_mhz)
        clock_hz = round(self.pll.output_mhz * 1e6)
        divisor = round(clock_hz / baud) if baud > 0 else 0
        if divisor < _LEAST_DIVISOR or abs(clock_hz / divisor / baud - 1) > _BAUD_TOLERANCE:
            raise InputError(
                f"a clock of {clock_mhz:g} MHz cannot make {baud} baud; choose a rate that divides it "
                f"{_LEAST_DIVISOR} times or more, to within {_BAUD_TOLERANCE:.0%}"
            )
        if baud > board.most_baud:
            raise InputError(
                f"the {board.name}'s serial converter reaches {board.most_baud} baud, not {baud}"
            )
        self.system = BoardSystem(core, memory_bytes=memory_bytes, divisor=divisor, clock_hz=clock_hz)

    def elaborate(self, platform: Any) -> Module:
        m, board = Module(), self.board
        m.submodules.pll = pll = self.pll
        m.submodules.system = system = self.system

        def pin(name: str, direction: str, port: Any) -> Any:
            m.submodules[name] = buffer = io.Buffer(io.Direction(direction), port)
            return buffer

        def request(name: str, number: int = 0, subsignal: str | None = None) -> Any:
            port = platform.request(name, number, dir="-")
            return getattr(port, subsignal) if subsignal else port

        sync: Any = ClockDomain("sync")
        steady: Any = ClockDomain("steady", reset_less=True, local=True)
        m.domains += [sync, steady]
        m.d.comb += pll.reference.eq(pin("oscillator", "i", request(platform.default_clk)).i)
        m.d.comb += [sync.clk.eq(pll.clock), steady.clk.eq(pll.clock)]

        may_run, running, left = Signal(), Signal(), Signal(range(RESET_CYCLES + 1), init=RESET_CYCLES)
        pressed = pin("button", "i", request(board.reset_button)).i
        if board.second_reset_pin:
            pressed |= pin("second_button", "i", request("second_reset")).i
        if board.high_pin:
            m.d.comb += pin("held_high", "o", request("held_high")).o.eq(1)
        m.submodules.may_run = FFSynchronizer(pll.locked & ~pressed, may_run, o_domain="steady")
        with m.If(~may_run):
            m.d.steady += left.eq(RESET_CYCLES)
        with m.Elif(left != 0):
            m.d.steady += left.eq(left - 1)
        m.d.steady += running.eq(left == 0)
        m.d.comb += sync.rst.eq(~running)

        uart = request("uart")
        m.d.comb += [system.rx.eq(pin("rx", "i", uart.rx).i), pin("tx", "o", uart.tx).o.eq(system.tx)]
        for number, (led, lit) in enumerate(zip(board.leds, (running, system.irq), strict=True)):
            m.d.comb += pin(f"led_{number}", "o", request(*led)).o.eq(lit)
        return m
