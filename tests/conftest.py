import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# So that a fault in a command fails its test with the place, and cannot pass for a message.
os.environ["KIWICHA_TRACEBACK"] = "1"

pytest.register_assert_rewrite("tests.hw.faults")
