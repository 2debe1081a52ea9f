import os
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# So that a fault in a command fails its test with the place, and cannot pass for a message.
os.environ["KIWICHA_TRACEBACK"] = "1"

pytest.register_assert_rewrite("tests.hw.faults")


@pytest.fixture(autouse=True)
def programs_come_from_their_files(monkeypatch):
    """Whatever a test compiles is saved and loaded before the test gets it."""
    if compiler := sys.modules.get("kiwicha.sw.dla.compiler"):
        from bench.models.compare import through_file

        made = compiler.Program
        monkeypatch.setattr(compiler, "Program", lambda *parts: through_file(made(*parts))[0])
