"""Lists of primitives: in a configuration, on the command line, and written wrongly."""

import sys

import pytest

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.isa import fingerprint
from kiwicha.hw.dla.xbar import Primitive, PrimitiveBlock
from kiwicha.sw.device.sources import design_digest
from tests.hw.dla.xbar.draws import Larger
from tests.support import kiwicha

SOURCE = """
from kiwicha.hw.dla.xbar import Primitive

class Halve(Primitive):
    name = "halve"

    def hardware(self, s, x, fields):
        return x.with_value(s.register(x.value.now >> 1, name="halved"))
"""


def define(**members):
    return type("Mine", (Primitive,), {"name": "mine", **members})


def test_each_way_to_write_a_list_gives_one_configuration():
    config = DlaConfig().with_primitives(Larger)
    assert config.primitives == "activation,norm,residual,custom_relu,table,larger,pool"
    assert config.primitives in str(config)
    typed = DlaConfig.parse_settings([f"primitives=+{Larger.__module__}:Larger"])
    others = [
        DlaConfig(primitives=each) for each in ("+larger", [Larger], config.primitives, *typed.values())
    ]
    assert set(others) == {config}
    assert DlaConfig(primitives="-table").with_primitives(Larger) == DlaConfig(primitives="+larger, -table")


def test_the_fingerprint_covers_names_and_layouts():
    fields = [
        {},
        {"name": "yours"},
        {"settings": {"a": 3}},
        {"settings": {"a": 4}},
        {"coefficients": {"a": 4}},
    ]
    prints = [fingerprint(DlaConfig().with_primitives(define(**each))) for each in fields]
    assert len({*prints, fingerprint(DlaConfig()), fingerprint(DlaConfig(primitives="-table"))}) == 7


def test_a_configuration_imports_nothing():
    sys.modules.pop("colorsys", None)
    with pytest.raises(InputError, match="'colorsys:Thing' is not known"):
        DlaConfig(primitives="+colorsys:Thing")
    assert "colorsys" not in sys.modules


def test_no_simulator_is_reused_for_code_that_is_in_no_file():
    class Local(Primitive):
        name = "local"

    assert design_digest(DlaConfig()) is not None
    assert design_digest(DlaConfig().with_primitives(Local)) is None


@pytest.mark.parametrize(
    ("members", "word"),
    [
        ({"name": "pool"}, "Kiwicha's"),
        ({"name": "a.b"}, "lower case"),
        ({"settings": {"on": 1}}, "'on'"),
        ({"settings": {"a": 1}, "coefficients": {"a": 1}}, "'a'"),
        ({"inputs": "other"}, "inputs"),
        ({"patterns": ("Abs", "x")}, "pattern"),
        ({"patterns": [("Max", "x", "other")]}, "pattern"),
        ({}, "no method `hardware`"),
        ({"hardware": lambda self, s, x, fields: x.value}, "with_value"),
    ],
)
def test_a_mistake_in_a_primitive_is_named(members, word):
    with pytest.raises(InputError, match=word):
        PrimitiveBlock(define(**members)())


def test_the_command_line_imports_a_file(tmp_path):
    (file := tmp_path / "my-own.py").write_text(SOURCE)

    def emit(entry):
        return kiwicha(
            "verilog", "xbar", "-o", tmp_path, "--json", "--set=lanes=1", f"--set=primitives={entry}"
        )

    figures = emit(f"+{file}:Halve").json
    assert figures["latency"] == 34 + 2
    text = (tmp_path / figures["file"]).read_text()
    assert "halved" in text
    assert "\\port$" not in text
    emit(f"+{file}:Third").assert_refused("Third", file.name)
    emit(f"+{tmp_path / 'absent.py'}:Halve").assert_refused("absent.py")
    emit("+unheard_of").assert_refused("unheard_of")
    emit("-pool").assert_refused("'pool'")
