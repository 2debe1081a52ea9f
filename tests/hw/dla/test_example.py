"""The streaming convolution, run as a user would who copied it."""

import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.long
@pytest.mark.cocotb
def test_the_streaming_convolution(tmp_path):
    for name in ("convolution.py", "test_convolution.py"):
        shutil.copy(ROOT / "examples/dla" / name, tmp_path)
    for command in (["convolution.py"], ["-m", "pytest", "test_convolution.py"]):
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "module convolution(" in (tmp_path / "convolution.v").read_text()
