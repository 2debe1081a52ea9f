"""Run one block's tests against each of its faults, inside a pytest session that has collected them."""

import contextlib
import dataclasses
import gc
import hashlib
import json
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

from _pytest.runner import runtestprotocol
from amaranth.hdl import UnusedElaboratable, _ir

from kiwicha.sim import verilator
from kiwicha.sim.library import build_library
from kiwicha.sw.device import opening
from kiwicha.sw.files import atomic_write
from kiwicha.sw.flow import verilog
from tests.mutation import coverage, equivalence, faults
from tests.support import ROOT

RESULTS = ROOT / "build/mutate"


def _digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _with_helpers(files):
    """These test files, and all below `tests` that they import."""
    found = set(files)
    for file in files:
        for source, name in re.findall(r"^from (tests\S*) import \W*(\w+)", file.read_text(), re.MULTILINE):
            path = ROOT / source.replace(".", "/")
            found.add((path / name if path.is_dir() else path).with_suffix(".py"))
    return sorted(files) if found == files else _with_helpers(found)


def _seconds():
    return sum(os.times()[:4])


class Campaign:
    """`state` is saved after each fault, so that a stopped run resumes."""

    def __init__(self, block, items, *, share, seed):
        self.block, self._items, self._draw = block, items, {"share": share, "seed": f"{seed} {block.name}"}
        self._file = RESULTS / f"{block.name}-{seed}.json"
        self._load()
        self._tests = _digest(
            *block.tests, *map(Path.read_text, _with_helpers({item.path for item in items}))
        )
        self._text, self._faults, self._own = "", [], []

    def run(self, *, quick):
        """Each phase has a process of its own, since tests keep what they have built."""
        warnings.simplefilter("ignore", UnusedElaboratable)
        for phase in (self._mutate, self._excuse, self._measure_coverage)[: 1 if quick else 3]:
            process = multiprocessing.get_context("fork").Process(target=phase)
            process.start()
            process.join()
            if process.exitcode:
                raise RuntimeError(f"the run of {self.block.name} stopped")
            self._load()

    def _load(self):
        self.state = json.loads(self._file.read_text()) if self._file.exists() else {}

    def _save(self):
        with atomic_write(self._file) as file:
            file.write(json.dumps(self.state, indent=1).encode())

    @contextlib.contextmanager
    def _emitting(self, change, finish):
        """Pass the netlist that the tests emit through `change`, and its Verilog through `finish`."""
        convert, flows, libraries = verilog.convert, _ir._compute_net_flows, {}
        self._text, self._settled = "", False

        def changed(*arguments):
            if not self._settled:
                with mock.patch.object(
                    _ir, "_compute_net_flows", lambda netlist: (change(netlist), flows(netlist))
                ):
                    text = convert(*arguments)
                assert self._text in ("", text), f"the tests of {self.block.name} run more than one design"
                self._text = text
            return finish(self._text)

        def library(key, emit, **options):
            # The usual key names the sources, which are unchanged.
            if key is None or repr(key) not in libraries:
                design = emit()
                libraries[repr(key)] = build_library(None, lambda: design, **options)
            return libraries[repr(key)]

        with (
            mock.patch.object(verilog, "convert", changed),
            mock.patch.object(opening, "build_library", library),
        ):
            yield

    def _pass_all(self):
        """Run each test with no fault. Gives the processor time that each took, building aside."""
        seconds, build, building = {}, verilator.build, []

        def timed_build(*arguments, **options):
            began = _seconds()
            build(*arguments, **options)
            building.append(_seconds() - began)

        for item in self._items:
            began = _seconds() - sum(building)
            with mock.patch.object(verilator, "build", timed_build):
                reports = runtestprotocol(item, log=False)
            seconds[item] = _seconds() - sum(building) - began
            for report in reports:
                if report.failed:
                    raise RuntimeError(
                        f"{item.nodeid} fails with no fault planted:\n{report.longreprtext[-3000:]}"
                    )
        if not self._text:
            raise RuntimeError(f"the tests of {self.block.name} emit no Verilog")
        self._settled = True
        return seconds

    def _try(self, item, number, seconds):
        """`passed`, `failed` or `hung`. The limit is on processor time, so a busy machine changes nothing."""
        if not (child := os.fork()):
            status = 2
            try:
                os.environ |= {faults.VARIABLE: str(number), "COCOTB_MAX_FAILURES": "1"}
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds) + 1))
                item.config.option.tbstyle = "line"
                status = int(any(report.failed for report in runtestprotocol(item, log=False)))
            finally:
                os._exit(status)
        _, status, usage = os.wait4(child, 0)
        code = os.waitstatus_to_exitcode(status)
        # A bench's simulator is a process of its own, so there only the time that it took tells.
        if code == -signal.SIGXCPU or (code and usage.ru_utime + usage.ru_stime >= int(seconds) - 0.1):
            return "hung"
        if code not in (0, 1):
            raise RuntimeError(f"{item.nodeid} was interrupted, with status {code}")
        return "failed" if code else "passed"

    def _catch(self, number, seconds):
        """The verdict of the first test that does not pass."""
        for item in self._items:
            if (outcome := self._try(item, number, 2 * seconds[item] + 4)) != "passed":
                return {"verdict": "caught" if outcome == "failed" else "hung", "by": item.nodeid}
        return None

    def _record(self, fault, verdict):
        self.state["verdicts"][str(fault.number)] = verdict
        self._save()
        told = f"{self.block.name} {fault.number}: {verdict['verdict']}: {fault.place}: {fault.change}"
        print(told, file=sys.__stderr__, flush=True)

    def _mutate(self):
        def plant(netlist):
            self._faults, self.state["places"] = faults.plant(netlist, self.block.files, **self._draw)

        def finish(text):
            self.state["faults"] = [dataclasses.asdict(fault) for fault in self._faults]
            with atomic_write(self._file.with_suffix(".v")) as file:
                file.write(text.encode())
            if self.state.get("finished") == [_digest(text), self._tests]:
                self._save()
                os._exit(0)
            return text + faults.SIMULATED_SWITCH

        os.environ[faults.VARIABLE] = "0"
        with self._emitting(plant, finish):
            seconds = self._pass_all()
            if self.state.get("design") != _digest(self._text):
                self.state |= {
                    "design": _digest(self._text),
                    "verdicts": {},
                    "finished": None,
                    "coverage": {},
                }
            for fault in self._faults:
                earlier = self.state["verdicts"].get(str(fault.number), {"verdict": "survived"})
                if earlier["verdict"] == "survived" and earlier.get("tests") != self._tests:
                    self._record(
                        fault, self._catch(fault.number, seconds) or earlier | {"tests": self._tests}
                    )
            # If every fault fails, make sure that it is not the way of running that fails.
            if all("by" in each for each in self.state["verdicts"].values()):
                assert self._catch(0, seconds) is None
        self.state["finished"] = [self.state["design"], self._tests]
        self._save()

    def _excuse(self):
        """Try once to prove of each survivor that it changes nothing."""
        for fault in (faults.Fault(**each) for each in self.state["faults"]):
            verdict = self.state["verdicts"][str(fault.number)]
            if verdict["verdict"] == "survived" and not verdict.get("unproved"):
                proved = equivalence.changes_nothing(self._file.with_suffix(".v").read_text(), fault)
                self._record(fault, {"verdict": "equivalent"} if proved else verdict | {"unproved": True})

    def _measure_coverage(self):
        if self.state.get("covered") == [self.state["design"], self._tests]:
            return
        build = verilator.build

        def find_own(netlist):
            places = faults.sites(netlist, faults.live_bits(netlist), self.block.files)
            homes = {netlist.cells[index].module_idx for cells in places.values() for index, _ in cells}
            self._own = [".".join(netlist.modules[home].name) for home in homes]

        def covering(product, *, options, **rest):
            build(product, **rest | {"options": [*options, *coverage.OPTIONS], "optimise": "-O0"})

        with (
            tempfile.TemporaryDirectory(prefix="kiwicha-") as scratch,
            mock.patch.dict(os.environ, KIWICHA_COVERAGE=scratch),
            mock.patch.object(verilator, "build", covering),
            self._emitting(find_own, lambda text: coverage.instrumented(text, self._own)),
        ):
            self._pass_all()
            # A device writes its counts as it closes.
            gc.collect()
            self.state["coverage"] = coverage.summary(Path(scratch))
        self.state["covered"] = [self.state["design"], self._tests]
        self._save()
