"""The Fortran modules' statuses. The example runs with the C library's tests."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kiwicha.sim.toolchain import find
from kiwicha.sw.lj.c import write_lj_engine_library, write_lj_pair_library
from tests.hw.lj.engines import TINY_TABLE


@pytest.mark.parametrize(
    ("write", "module", "checks"),
    [
        (write_lj_pair_library, "ffpga.f90", "checks.f90"),
        (write_lj_engine_library, "kiwicha_lj.f90", "engine_checks.f90"),
        pytest.param(
            functools.partial(write_lj_engine_library, config=TINY_TABLE),
            "kiwicha_lj.f90",
            "table_checks.f90",
            marks=pytest.mark.long,
        ),
    ],
)
def test_every_call_returns_its_status(tmp_path, write, module, checks):
    write(tmp_path)
    shutil.copy(Path(__file__).with_name(checks), tmp_path)
    subprocess.run(["cc", "-c", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    sources = [module, checks, *tmp_path.glob("*.o"), "-ldl", "-lm"]
    subprocess.run(
        [find("gfortran"), "-std=f2018", "-fcheck=all", *sources, "-o", "checks"], cwd=tmp_path, check=True
    )
    assert subprocess.run(["./checks"], cwd=tmp_path).returncode == 0


def test_statuses_equal_those_of_the_c_library(tmp_path):
    write_lj_pair_library(tmp_path, virtual_device=False)
    header = (tmp_path / "kiwicha.h").read_text().partition("} kiwicha_status;")[0]
    # Only the CNN accelerator has programs, which can be old or unfit for a frame.
    statuses = re.findall(r"KIWICHA_(?!OLD_|BEYOND_)(\w+ = \d+)", header)
    module = (tmp_path / "ffpga.f90").read_text()
    assert len(statuses) == 14 and all(f"ffpga_{status.lower()}" in module for status in statuses)
