import os
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# So that a fault in a command fails its test with the place, and cannot pass for a message.
os.environ["KIWICHA_TRACEBACK"] = "1"

pytest.register_assert_rewrite("tests.hw.faults")


@pytest.fixture(autouse=True, scope="session")
def settings_of_their_own(tmp_path_factory):
    """Tests neither read nor change the keys, tokens and records of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in "XDG_CONFIG_HOME", "XDG_STATE_HOME":
            patch.setenv(variable, str(tmp_path_factory.mktemp("settings")))
        yield


@pytest.fixture(autouse=True)
def programs_come_from_their_files(monkeypatch):
    """Whatever a test compiles is saved and loaded before the test gets it."""
    if compiler := sys.modules.get("kiwicha.sw.dla.compiler"):
        from bench.models.compare import through_file

        made = compiler.Program
        monkeypatch.setattr(compiler, "Program", lambda *parts: through_file(made(*parts))[0])


LONG = tuple(
    line
    for line in Path(__file__).with_name("long.txt").read_text().splitlines()
    if line.startswith("tests/")
)


# Before pytest selects by marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.nodeid.startswith(LONG):
            item.add_marker(pytest.mark.long)
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
        for line in LONG:
            if not any(item.nodeid.startswith(line) for item in items):
                warnings.warn(f"tests/long.txt names no test with {line}", stacklevel=1)
