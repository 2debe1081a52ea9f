"""`verilog` and `synth` replace only a file that the user named or that Kiwicha wrote, and keep its mode."""

import stat
from pathlib import Path

import pytest

from kiwicha.hw.config import InputError
from kiwicha.sw.flow import Resources, SynthesisReport, write_sources, write_verilog
from kiwicha.sw.flow.ecp5 import bitstream, synthesis
from tests.hw.boards.toy import ToyConfig, ToyCore
from tests.support import kiwicha


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(("write", "name"), [(write_sources, "top.xdc"), (write_verilog, "top.v")])
def test_a_users_source_stops_all_writing(write, name):
    Path(name).write_text("mine")
    with pytest.raises(InputError, match=name):
        write(ToyCore(ToyConfig()), ".", "top")
    assert files() == {name: b"mine"}


def test_our_own_source_is_replaced_with_its_mode_until_the_user_edits_it():
    command, source = ("verilog", "read-engine", "--name", "top", "--set"), Path("top.v")
    assert kiwicha(*command, "data_bits=32").status == 0
    source.chmod(0o600)
    first = files()
    assert kiwicha(*command, "data_bits=64").status == 0
    assert files() != first and stat.S_IMODE(source.stat().st_mode) == 0o600
    source.write_text(source.read_text() + "// my note\n")
    edited = files()
    kiwicha(*command, "data_bits=32").assert_refused("top.v")
    assert files() == edited


@pytest.fixture
def quick_tools(monkeypatch):
    def route(work, *_, **__):
        for name in "top.config", "nextpnr.log":
            (work / name).write_text("ours")
        return SynthesisReport(200, 1, 1, 1, 1)

    for module in bitstream, synthesis:
        monkeypatch.setattr(module, "refuse_far_too_large", lambda *_: None)
        monkeypatch.setattr(module, "map_ecp5", lambda *_, **__: Resources(1, 1, 1, 1))
        monkeypatch.setattr(module, "place_and_route", route)
    monkeypatch.setattr(bitstream, "pack", bytes)


def test_a_kept_folder_keeps_the_users_files(quick_tools):
    theirs = dict.fromkeys(("core.v", "harness.v", "nextpnr.log"), b"mine")
    for name, content in theirs.items():
        Path(name).write_bytes(content)
    synthesis.synthesize(ToyCore(ToyConfig()), folder=".")
    assert files().items() >= (theirs | {"nextpnr-2.log": b"ours"}).items()


@pytest.mark.long
def test_a_bitstream_replaces_a_users_file_only_if_that_is_named(quick_tools):
    command, path = ("synth", "actor", "--board", "ulx3s", "--json"), Path("kiwicha_actor_ulx3s.bit")
    path.write_text("mine")
    path.chmod(0o640)
    assert Path(kiwicha(*command).json["bitstream"]).read_text() == "ours"
    assert path.read_text() == "mine"
    assert kiwicha(*command, "-o", path).status == 0
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("ours", 0o640)
