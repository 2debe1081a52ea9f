"""What many tests need: outside data, cocotb benches on a component, and the command line."""

import contextlib
import io
import json
import os
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parent.parent
PORTS = "KIWICHA_TEST_PORTS"
"""In a bench's environment: the names of the inputs and of the outputs, as JSON."""


def shared(relative):
    """A file of the outside data beside the checkout. Skips the test where that is absent, but in CI."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the outside data ../shared/data/{relative} is absent"
        )
    return path


def simulate(component, file, test=None, **parameters):
    """Run the cocotb tests of `file` on the Verilog of `component`. Mark the caller `cocotb`."""
    from kiwicha.sim.bench import run_bench
    from kiwicha.sw.flow import emit

    design = emit(component)
    with mock.patch.dict(os.environ, {PORTS: json.dumps([list(design.inputs), list(design.outputs)])}):
        run_bench(design, file, test=test, parameters=parameters)


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    def assert_refused(self, *words):
        assert (self.status, self.stdout) == (2, ""), self.stderr
        assert self.stderr.count("error:") == 1
        for word in words:
            assert word in self.stderr


def kiwicha(*arguments):
    """Run the `kiwicha` command in this process."""
    from kiwicha.cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())
