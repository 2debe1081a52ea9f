"""The pages say what the code does: their commands and code run, and their tables are current."""

import contextlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from ase.build import bulk

from bench.models.builder import Net
from kiwicha.cli.main import _parser
from kiwicha.hw.actor import ActorCore, FeedbackCore
from kiwicha.hw.bus import control_table
from kiwicha.hw.dla import DlaCore
from kiwicha.hw.lj import EngineCore, MdCore, PairCore
from kiwicha.sim import toolchain
from tests.support import ROOT, kiwicha, shared
from tests.sw.dla.helpers import tiny_classifier
from tests.sw.lj.systems import moving

PAGES = {"README": ROOT / "README.md"} | {
    str(page.relative_to(ROOT / "docs").with_suffix("")): page
    for page in sorted((ROOT / "docs").rglob("*.md"))
}
FILES = {"c": "main.c", "fortran": "main.f90", "toml": "ring.toml"}
SHORTER = {
    "actor train": "--steps 200 --ddpg warm_up=100 --device reference",
    "beam train --goal ripple": "--generations 1 --steps 0 --periods 5",
    "beam train": "--generations 0 --steps 0 --periods 9 --device reference",
    "beam evaluate --output": "--periods 5 --points 192",
    "beam evaluate": "--periods 5",
    "beam simulate": "--periods 5",
    "lj run": "--steps 5",
    "explore model.onnx --part": "--set stream_kib=4 --set filter_kib=4 --set data_bits=32 --set pes=2",
}
"""Options that are added to a command, so that it takes seconds."""
ONLY_PARSED = ("synth", "board", "actor serve", "actor connect", "serial:", "udp:", "uio:")
"""These take minutes, need a board, or wait for each other. They have tests or benchmarks of their own."""


def blocks(name):
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[name].read_text(), re.DOTALL | re.MULTILINE)


def write_inputs():
    """The files that the pages take their readers to have."""
    model, frames = tiny_classifier()
    onnx.save(model, "model.onnx")
    np.save("frames.npy", frames)
    frames.astype("<f4").tofile("frames.f32")
    net = Net()
    onnx.save(net.model(net.Tanh(net.MatMul(net.input([1, 3]), net.weights(3, 1)))), "policy.onnx")
    np.save("states.npy", np.random.default_rng(0).normal(size=(20, 3)))
    bulk("Ar", a=1.68, cubic=True).repeat(3).write("atoms.xyz")
    bulk("ArKr", "rocksalt", a=7.8, cubic=True).repeat(2).write("mix.xyz")
    shutil.copytree(ROOT / "examples/dla", "examples/dla")


def run_line(line, shorter=SHORTER):
    program, *words = shlex.split(line.removeprefix(".venv/bin/"), comments=True)
    command = " ".join(words := [word for word in words if word != "&"])
    if program == "make":
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
    elif program == "kiwicha" and any(f" {word}" in f" {command}" for word in ONLY_PARSED):
        assert _parser().parse_args(words).handler
    elif program == "kiwicha":
        more = next((more for start, more in shorter.items() if command.startswith(start)), "")
        outcome = kiwicha(*words, *more.split())
        assert outcome.status == 0, f"{line}: {outcome.stderr}"
    elif program != "openFPGALoader":
        environment = toolchain.environment() | {"XDG_CACHE_HOME": os.getcwd(), "XDG_DATA_HOME": os.getcwd()}
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
        done = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}: {done.stdout}{done.stderr}"


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name) and "tutorials/" not in name])
def test_commands_and_code_run(name, tmp_path):
    with contextlib.chdir(tmp_path):
        write_inputs()
        for language, text in blocks(name):
            if language in FILES:
                Path(FILES[language]).write_text(text)
        for language, text in blocks(name):
            if language == "sh":
                for line in text.splitlines():
                    run_line(line)
            elif language == "python":
                exec(text, {"__name__": "__main__"})


def write_crystal():
    atoms = moving(bulk("Ar", a=1.68, cubic=True).repeat(3))
    atoms.write("melt.data", format="lammps-data", masses=True, velocities=True)


STAND_INS = {
    "stable_baselines3": lambda: shutil.copy(shared("policies/sac-pendulum/policy.onnx"), "pendulum.onnx"),
    "torch": lambda: shutil.copy(ROOT / "examples/dla/digits.onnx", "digits.onnx"),
    "lammps": write_crystal,
}
"""Packages that Kiwicha does not depend on, each with a way to get the file that a tutorial makes with it.

`make tutorials` installs them, and then no step is left out.
"""


@pytest.mark.parametrize("name", [name for name in PAGES if "tutorials/" in name])
def test_a_tutorial_works_as_written(name, tmp_path):
    """In an empty folder, with its Python as one script."""
    script = {"__name__": "__main__"}
    with contextlib.chdir(tmp_path):
        for language, text in blocks(name):
            package = next((each for each in STAND_INS if re.search(f"(from|import) {each}", text)), None)
            if package and not importlib.util.find_spec(package):
                warnings.warn(f"{name}: another file stands in for a step that needs {package}", stacklevel=1)
                STAND_INS[package]()
            elif language == "python":
                exec(text, script)
            else:
                for line in text.splitlines():
                    run_line(line, shorter={})


@pytest.mark.parametrize("core", [DlaCore, ActorCore, FeedbackCore, PairCore, EngineCore, MdCore])
def test_a_cores_page_has_its_registers_flags_and_parameters(core):
    page, config = PAGES[core.name].read_text(), core.config_type()
    table = core.register_table(config)
    assert table.markdown(start=0x80 if core is FeedbackCore else 0x40) in page
    page += PAGES["cores"].read_text() + PAGES["actor"].read_text() * (core is FeedbackCore)
    for name in (*vars(config), *(flag.name for flag in table["errors"].fields)):
        assert f"`{name}`" in page


def test_the_common_registers_are_current():
    common = control_table(identity=b"KDLA", fingerprint=0, errors=(), registers=())
    assert common.markdown().replace("`KDLA`", "The core's name") in PAGES["cores"].read_text()


def test_links_lead_somewhere():
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
