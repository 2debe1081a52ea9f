"""The key of a cached simulator changes with all that shapes its Verilog, and with little else."""

import dataclasses
import importlib
import os
import sys

import numpy as np
import pytest

from kiwicha.hw.lj import EngineConfig, EngineCore
from kiwicha.sw.device.sources import design_digest, sources


@dataclasses.dataclass(frozen=True)
class Holder:
    held: object = dataclasses.field(repr=False)


def save(path, text):
    path.write_text(text)
    os.utime(path, (0, 0))


@pytest.fixture
def users_block(tmp_path, monkeypatch):
    save(tmp_path / "users_constants.py", "GAIN = 1\n")
    save(tmp_path / "users_lazy.py", "SHIFT = 1\n")
    text = "from users_constants import GAIN\nclass Block:\n    def build(self):\n        import users_lazy\n"
    save(tmp_path / "users_block.py", text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("users_block").Block
    del sys.modules["users_block"], sys.modules["users_constants"]


def test_imports_are_followed_into_other_folders_but_not_other_cores():
    found = sources(EngineCore.__module__)
    assert {"kiwicha.hw.bus.dma", "kiwicha.hw.config"} <= found.keys()
    assert not any(name.startswith(("kiwicha.hw.dla", "amaranth")) for name in found)
    assert design_digest(EngineCore, EngineConfig()) != design_digest(
        EngineCore, EngineConfig.preset("large")
    )


@pytest.mark.parametrize("edited", ["users_block", "users_constants", "users_lazy"])
def test_a_users_class_in_a_configuration_counts_with_its_imports(users_block, tmp_path, edited):
    before = design_digest(Holder((users_block(),)))
    assert before is not None and before == design_digest(Holder((users_block(),)))
    path = tmp_path / f"{edited}.py"
    save(path, path.read_text() + "OTHER = 2\n")
    assert design_digest(Holder((users_block(),))) not in (before, None)


def test_what_a_repr_leaves_out_counts():
    table = np.zeros(5000)
    before = design_digest(Holder(table))
    table[2500] = 1
    assert design_digest(Holder(table)) != before


def test_there_is_no_digest_where_the_files_cannot_tell(users_block, tmp_path):
    assert design_digest(Holder(lambda: 1)) is None
    assert design_digest(type("Typed", (), {"__module__": "a_notebook"})) is None
    (tmp_path / "users_constants.py").write_text("GAIN = 2\n")
    assert design_digest(users_block) is None
