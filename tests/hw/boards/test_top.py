"""The PLL's dividers, the pins, and the reset of the real top levels."""

import dataclasses

import pytest
from amaranth import Elaboratable, Module, Signal
from amaranth.lib import io
from amaranth.sim import Simulator
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.actor import ActorConfig, ActorCore
from kiwicha.hw.boards import BOARDS, BoardTop, find_board
from kiwicha.hw.boards.pll import Pll, _ratios
from kiwicha.hw.config import InputError
from kiwicha.sw.flow import find_part
from kiwicha.sw.flow.constraints import constraint_text
from tests.hw.boards.toy import ToyConfig, ToyCore


@given(st.data(), st.sampled_from([25, 100]))
def test_the_pll_stays_inside_its_data_sheet(data, oscillator):
    wanted = float(data.draw(st.sampled_from(sorted(_ratios(oscillator)))))
    pll = Pll(input_mhz=oscillator, output_mhz=wanted)
    assert oscillator * pll.feedback_divider / pll.input_divider == pytest.approx(wanted)
    assert oscillator / pll.input_divider >= 10
    assert 400 <= wanted * pll.output_divider <= 800


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"clock_mhz": 55}, "choose 50 or 62.5"),
        ({"clock_mhz": float("nan")}, "cannot make"),
        ({"baud": 0}, "0 baud"),
        ({"baud": 12_000_000}, "12000000 baud"),
        ({"baud": 5_900_000}, "within 2%"),
        ({"baud": 5_000_000}, "reaches 3000000 baud"),
        ({"memory_bytes": 1024}, "no memory port"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        BoardTop(BOARDS["ulx3s"], ActorCore(ActorConfig()), **{"memory_bytes": 0, **options})


def test_boards_go_by_the_names_on_their_boxes():
    names = ("ECPIX-5", "ecpix5-85", "ULX3S 85F", "ulx3s")
    assert [find_board(name).name for name in names] == ["ecpix5", "ecpix5", "ulx3s", "ulx3s"]
    with pytest.raises(InputError, match="ecpix5, ulx3s"):
        find_board("ulx3s-45f")


@pytest.mark.parametrize("board", BOARDS.values(), ids=list(BOARDS))
def test_the_constraints_and_part_are_those_of_amaranth_boards(board):
    def directives(text):
        return sorted(line for line in text.splitlines() if line and not line.startswith("#"))

    platform = board.platform()
    plan = platform.prepare(BoardTop(board, ToyCore(ToyConfig()), memory_bytes=1024), debug_verilog=False)
    assert directives(constraint_text(f"{board.name}.lpf")) == directives(plan.files["top.lpf"])
    assert find_part(board.part).name == f"{platform.device}-{platform.speed}"


class Wire(Elaboratable):
    """A PLL that passes its reference on."""

    def __init__(self):
        self.reference, self.clock, self.locked = Signal(), Signal(), Signal()

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.clock.eq(self.reference)
        return m


class Pins:
    """A platform whose pins can be simulated."""

    default_clk = "oscillator"

    def __init__(self):
        self.oscillator, self.button, self.second_reset, self.rx = (
            io.SimulationPort("i", 1) for _ in range(4)
        )
        self.tx, self.held_high, *self.leds = (io.SimulationPort("o", 1) for _ in range(4))

    def request(self, name, number, dir):
        return {"uart": self, "led": self.leds[number], **vars(self)}.get(name, self.button)


def test_reset_lasts_until_the_pll_has_locked_and_the_button_is_up():
    board = dataclasses.replace(BOARDS["ulx3s"], second_reset_pin="N5")
    top, pins = BoardTop(board, ToyCore(ToyConfig()), memory_bytes=1024), Pins()
    top.pll = Wire()

    async def bench(ctx):
        async def running(cycles):
            seen = []
            for _ in range(cycles):
                ctx.set(pins.oscillator.i, 1)
                ctx.set(pins.oscillator.i, 0)
                seen.append(ctx.get(pins.leds[0].o))
                assert ctx.get(pins.tx.o) == ctx.get(pins.held_high.o) == 1
            return seen

        ctx.set(pins.rx.i, 1)
        assert not any(await running(30))
        ctx.set(top.pll.locked, 1)
        assert 16 <= (await running(30)).index(1) <= 20
        for signal, level in (pins.button.i, 1), (pins.second_reset.i, 1), (top.pll.locked, 0):
            ctx.set(signal, level)
            seen = await running(1)
            ctx.set(signal, 1 - level)
            seen += await running(30)
            assert seen.count(0) >= 16
            assert seen[-1] == 1

    simulator = Simulator(top.elaborate(pins))
    simulator.add_testbench(bench)
    simulator.run()
