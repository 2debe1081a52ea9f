import subprocess
import sys

import pytest

from kiwicha.hw.pipeline import Skid
from kiwicha.sw.flow import synthesize
from tests.support import ROOT, kiwicha

TINY = [
    f"--set={setting}"
    for setting in ("vector_size=2", "pes=2", "data_bits=32", "stream_kib=1", "filter_kib=1")
]


def test_verilog_is_self_contained_and_the_same_on_each_run(tmp_path):
    assert kiwicha("verilog", "dla", "-o", tmp_path / "a", "--name", "mine", *TINY).status == 0
    # Another process, without the packages of any extra.
    blocked = "import sys; sys.modules.update(dict.fromkeys(['onnx', 'onnxruntime', 'ase', 'cocotb']))"
    command = [sys.executable, "-c", f"{blocked}; from kiwicha.cli.main import main; sys.exit(main())"]
    subprocess.run([*command, "verilog", "dla", "--name", "mine", *TINY], cwd=tmp_path, check=True)
    text = (tmp_path / "a/mine.v").read_text()
    assert text == (tmp_path / "mine.v").read_text()
    assert str(ROOT) not in text
    top = text[text.index("module mine(") :].partition(";")[0]
    assert all(port in top for port in ("aclk", "aresetn", "s_axil_awaddr", "m_axi_rdata", "irq"))
    assert all(
        line.startswith(("module mine(", "module \\mine."))
        for line in text.splitlines()
        if line.startswith("module")
    )
    missing = subprocess.run([*command, "dla", "inspect", "m.onnx"], capture_output=True, text=True)
    assert missing.returncode == 1
    assert 'pip install "kiwicha[dla]"' in missing.stderr


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (["--name", "a b; endmodule"], "cannot name"),
        (["--name", "../up"], "cannot name"),
        (["--name", "module"], "keyword"),
        (["--set", "weight_bits=9"], "one of 8, 16"),
        (["--set", "pes"], "KEY=VALUE"),
        (["--set", "pes=many"], "whole number"),
    ],
)
def test_refusals_write_nothing(options, word, tmp_path):
    kiwicha("verilog", "dla", "-o", tmp_path / "out", *options).assert_refused(word)
    assert not list(tmp_path.iterdir())


def test_the_harness_keeps_every_register_of_a_block():
    report = synthesize(Skid(16))
    # The block's two words, then the harness's one before it and two after it.
    assert report.ffs >= 5 * 16
    assert report.fmax_mhz > 100
    assert report.dsps == report.brams == 0
