"""The nodes of docs/linux.md, added to an overlay of the form that Xilinx's generator writes."""

import re
import shutil
import subprocess

import pytest

from tests.support import ROOT

PAGE = (ROOT / "docs/linux.md").read_text()
(NODES,) = re.findall(r"```dts\n(.*?)```", PAGE, re.DOTALL)
GENERATED = """
/dts-v1/;
/plugin/;
&fpga_full { firmware-name = "design.bit.bin"; };
&amba {
    clocking0 { compatible = "xlnx,fclk"; clocks = <&zynqmp_clk 71>; };
    afi0 { compatible = "xlnx,afi-fpga"; config-afi = <4 1>, <5 1>; };
};
"""


def test_the_page_adds_to_the_generated_overlay_and_is_none_of_its_own():
    assert "pl.dtsi" in PAGE and "/dts-v1/" not in NODES


@pytest.mark.skipif(not shutil.which("dtc"), reason="the device tree compiler, dtc, is missing")
def test_the_overlay_has_the_clock_the_widths_and_our_nodes():
    done = subprocess.run(["dtc", "-O", "dts"], input=GENERATED + NODES, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = re.findall(r'compatible = "(.*)"', done.stdout)
    assert found == ["xlnx,fclk", "xlnx,afi-fpga", "generic-uio", "ikwzm,u-dma-buf"]
