"""SoCs of litex-boards, taken through LiteX's `Builder` as far as the files for the vendor's tools."""

import importlib
import re
import stat
from pathlib import Path

import pytest
from litex.soc.integration.builder import Builder
from migen import ClockDomain

from kiwicha.hw.boards import BOARDS
from kiwicha.hw.config import InputError
from kiwicha.sim.cache import cache_folder
from kiwicha.sw.device.keys import find_key
from kiwicha.sw.soc import add_core, add_udp_core
from kiwicha.sw.soc.ecpix5 import board_soc
from tests.hw.boards.toy import ToyConfig, ToyCore
from tests.support import ROOT

pytestmark = pytest.mark.long


def target(name, **options):
    module = importlib.import_module(f"litex_boards.targets.{name}")
    return module.BaseSoC(**{"l2_size": 0, "integrated_rom_size": 0x20000, **options})


def build(soc, folder):
    """The text of each file of the gateware, by its suffix for the top level's and else by its name."""
    Builder(soc, output_dir=str(folder), compile_software=False).build(build_name="top", run=False)
    return {file.name.removeprefix("top"): file.read_text() for file in (folder / "gateware").iterdir()}


def example(number):
    names = {"__name__": "__main__"}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/litex.md").read_text(), re.DOTALL)[number], names)
    return names["soc"]


def unrelated(xdc):
    """The pairs of clocks that a file for Vivado sets apart."""
    lines = re.findall(r"^set_clock_groups .* -asynchronous$", xdc, re.MULTILINE)
    return {frozenset(re.findall(r"get_nets (?:\w+_)??((?:eth_)?[a-z]+)_clk", line)) for line in lines}


def pairs(*names):
    return {frozenset((first, second)) for first in names for second in names if first != second}


def periods(xdc):
    return {name: float(ns) for name, ns in re.findall(r"create_clock -name (\w+) -period (\S+)", xdc)}


def assert_interrupts_the_processor(soc, files, name):
    assert re.search(rf"interrupt\[{soc.irq.locs[name]}\] <= \w*irq\w*;", files[".v"])
    assert soc.constants[f"{name}_INTERRUPT".upper()] == soc.irq.locs[name]


def test_the_docs_core_beside_a_processor(tmp_path):
    soc = example(0)
    assert_interrupts_the_processor(soc, files := build(soc, tmp_path), "kiwicha_dla")
    assert "kiwicha_dla.v" in files


def test_the_docs_core_on_ethernet_has_its_clocks_and_keeps_its_key_private(tmp_path):
    files = build(example(1), tmp_path)
    assert unrelated(files[".xdc"]) >= pairs("sys", "eth_rx", "eth_tx")
    assert periods(files[".xdc"]).items() >= {"eth_rx_clk": 8, "eth_tx_clk": 8}.items()

    key = find_key("192.0.2.2", 19287)
    words = [key[at : at + 4][::-1].hex() for at in range(0, 16, 4)]
    assert files["_key.init"].split()[:5] == [*words, "c0000202"]
    assert stat.S_IMODE((tmp_path / "gateware").stat().st_mode) == 0o700
    for folder in tmp_path, *cache_folder().glob("verilog-*"):
        holders = [
            file for file in folder.rglob("*") if file.is_file() and words[0].encode() in file.read_bytes()
        ]
        assert holders == [tmp_path / "gateware/top_key.init"] * (folder == tmp_path)


def test_two_cores_on_clocks_of_their_own(tmp_path):
    soc = target("digilent_arty")
    add_core(soc, ToyCore(ToyConfig()), name="one", clock_domain="fast", clock_mhz=200)
    add_core(soc, ToyCore(ToyConfig()), name="two", clock_domain="slow")
    for name in "fast", "slow":
        setattr(soc, f"cd_{name}", domain := ClockDomain(name))
        soc.comb += domain.clk.eq(soc.platform.request("user_btn"))
    files = build(soc, tmp_path)
    for name in "one", "two":
        assert_interrupts_the_processor(soc, files, name)
    assert unrelated(files[".xdc"]) >= pairs("sys", "fast") | pairs("sys", "slow")
    assert periods(files[".xdc"])["fast_clk"] == 5 and "slow_clk" not in periods(files[".xdc"])


def test_a_core_on_ethernet_with_a_clock_of_its_own(tmp_path):
    from liteeth.phy.mii import LiteEthPHYMII

    soc = target("digilent_arty")
    soc.cd_fast = ClockDomain("fast")
    soc.comb += soc.cd_fast.clk.eq(soc.platform.request("user_btn"))
    soc.ethphy = LiteEthPHYMII(soc.platform.request("eth_clocks"), soc.platform.request("eth"))
    add_udp_core(soc, ToyCore(ToyConfig()), soc.ethphy, ip="192.0.2.3", clock_domain="fast", clock_mhz=125)
    xdc = build(soc, tmp_path)[".xdc"]
    assert unrelated(xdc) >= pairs("sys", "fast", "eth_rx", "eth_tx")
    assert periods(xdc).items() >= {"fast_clk": 8, "eth_rx_clk": 40, "eth_tx_clk": 40}.items()


@pytest.mark.parametrize("name", ["xilinx_alveo_u250", "lambdaconcept_ecpix5", "terasic_de10lite"])
def test_other_vendors_and_memories(name, tmp_path):
    add_core(soc := target(name), ToyCore(ToyConfig()))
    assert_interrupts_the_processor(soc, build(soc, tmp_path), "kiwicha_toy")


@pytest.mark.parametrize(
    ("name", "processor"), [("xilinx_kv260", "zynqmp"), ("xilinx_kv260", None), ("digilent_arty_z7", None)]
)
def test_a_zynq_is_sent_to_the_linux_page(name, processor):
    with pytest.raises(InputError, match=r"docs/linux\.md"):
        add_core(
            target(name, cpu_type=processor, integrated_rom_size=0, with_uart=False), ToyCore(ToyConfig())
        )


def test_the_ecpix_5_has_the_lamps_and_buttons_of_its_serial_bitstream(tmp_path):
    files, board = (
        build(board_soc(ToyCore(ToyConfig()), clock_mhz=90), tmp_path),
        BOARDS["ecpix5"],
    )
    ports = {pin: port for port, pin in re.findall(r'LOCATE COMP "(\S+)" SITE "(\w+)"', files[".lpf"])}
    serial = re.findall(
        r'LOCATE COMP "(\w+)__io" SITE "(\w+)"', Path(ROOT / "constraints/ecpix5.lpf").read_text()
    )
    pins = dict(serial)
    for (resource, number, colour), shown in zip(board.leds, ("memory_state[0]", "irq"), strict=True):
        port = ports[pins[f"{resource}_{number}__{colour}"]]
        assert re.search(rf"assign {port} = \(~\w*{re.escape(shown)}\w*\);", files[".v"])
    for button in "rst_0", "second_reset_0":
        assert f"(~{ports[pins[button]]})" in files[".v"]
