import subprocess

import cocotb
import pytest
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from kiwicha.hw.bus import Access, Field, Register, RegisterTable
from kiwicha.hw.bus.register_file import RegisterFile
from kiwicha.sim.drivers import start
from tests.hw.axi import stall_at_random
from tests.support import simulate

TABLE = RegisterTable(
    [
        Register(0x0, "fixed", Access.READ, "A constant", init=0xCAFE),
        Register(0x4, "word", Access.READ_WRITE, "A word", init=7),
        Register(0x8, "mode", Access.READ_WRITE, "Fields", (Field("on", "A bit"), Field("gain", "Bits", 4))),
        Register(0x10, "flags", Access.STICKY, "Flags", width=8, init=0xFF),
        Register(0x14, "go", Access.PULSE, "A command", width=1),
    ]
)


@cocotb.test()
async def accesses(dut):
    host = AxiLiteMaster(
        AxiLiteBus.from_prefix(dut, "s_axil"), dut.aclk, dut.aresetn, reset_active_level=False
    )
    stall_at_random(host, 0.5)
    await start(dut)
    assert await host.read_dwords(0, 3) == [0xCAFE, 7, 0]
    await host.write_dwords(4, [0x11223344, 0xFFFFFFFF])
    await host.write(6, b"\xaa")
    assert await host.read_dwords(4, 2) == [0x11AA3344, 0x1F]
    await host.write_dwords(0x10, [0x0F, 1])
    assert await host.read_dwords(0x10, 2) == [0xF0, 0]
    assert (await host.write(0, b"1234")).resp == (await host.read(0xC, 4)).resp == AxiResp.SLVERR
    assert await host.read_dword(0) == 0xCAFE


@pytest.mark.cocotb
def test_register_file():
    simulate(RegisterFile(TABLE), __file__)


def test_the_c_header_agrees_with_the_table(tmp_path):
    checks = "X_MODE == 8 && X_MODE_GAIN_SHIFT == 1 && X_MODE_GAIN_MASK == 0x1E && X_FIXED_INIT == 0xCAFE"
    (tmp_path / "check.c").write_text(f'{TABLE.c_header("x")}_Static_assert({checks}, "");\n')
    subprocess.run(["cc", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "check.c"], check=True)
    assert TABLE["mode"].unpack(TABLE["mode"].pack(on=1, gain=9)) == {"on": 1, "gain": 9}


@pytest.mark.parametrize("offset", [0x4, 0x22, 0x1000])
def test_a_bad_offset_is_refused(offset):
    with pytest.raises(ValueError, match="extra"):
        RegisterTable([*TABLE, Register(offset, "extra", Access.READ, "")])
