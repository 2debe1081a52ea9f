"""The C library, built from what `kiwicha lj library` writes, and the examples through their Makefile."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, kiwicha


def test_callbacks_and_refusals(tmp_path):
    assert (
        "kiwicha_lj_pair.so"
        in kiwicha("lj", "library", "--core", "pair", "-o", tmp_path, "--json").json["files"]
    )
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
    sources = [Path(__file__).with_name("checks.c"), *tmp_path.glob("*.c")]
    subprocess.run(["cc", *strict, *sources, "-ldl", "-lm", "-o", "checks"], cwd=tmp_path, check=True)
    assert subprocess.run(["./checks", "kiwicha_lj_pair.so"], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(("target", "name"), [("all", "binary32"), ("all", "binary64"), ("c", "fixed")])
def test_examples(tmp_path, target, name):
    settings = [
        f"BIN={Path(sys.executable).parent}",
        f"BUILD={tmp_path}",
        f"PAIR=--format {name}",
        "STEPS=10",
        "CFLAGS=-std=c99 -Wall -Wextra -pedantic -Werror",
    ]
    done = subprocess.run(
        ["make", "-C", ROOT / "examples/lj", target, *settings], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2001 pairs in" in done.stdout
    assert "relative energy error" in done.stdout
    assert done.stdout.count("relative force error") == 2 * (target == "all")
