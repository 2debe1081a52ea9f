"""The C library's loader under the address and undefined-behaviour sanitizers. `loader.c` spoils files."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bench.models.compare import through_file
from kiwicha.sw.dla import Program, write_c_library
from tests.fuzz.programs import sound_programs
from tests.sw.dla.stored_models import FOLDER

FILES = 1000
"""Of each program, in each example."""
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.getbasetemp() / "loader"
    if not (made / "loader").exists():
        write_c_library(made, virtual_device=False)
        sources = [Path(__file__).with_name("loader.c"), *made.glob("*.c")]
        options = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-Wno-unused-function", "-I.", *SANITIZERS]
        subprocess.run(["cc", *options, *sources, "-lm", "-o", "loader"], cwd=made, check=True)
        exact = Program.load(FOLDER / "3/exact.program").rescheduled(batch=2)
        for which, raw in enumerate([*sound_programs()[:2], through_file(exact)[1]]):
            (made / f"{which}.program").write_bytes(raw)
    return made


@settings(max_examples=3, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_spoilt_programs(folder, rng):
    for which in range(3):
        command = ["./loader", f"{which}.program", str(rng.getrandbits(64)), str(FILES)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{' '.join(command)} in {folder}:\n{done.stderr[:3000]}"
        assert 0.05 < int(done.stdout) / FILES < 0.95
