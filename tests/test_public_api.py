"""What was released stays. `python -m tests.public_api` records additions."""

import re

from tests import public_api
from tests.support import ROOT


def test_names_options_ports_and_registers_are_as_pinned():
    pinned, found = set(public_api.PINNED.read_text().splitlines()), set(public_api.lines())
    assert sorted(pinned - found) == [], "users rely on these"
    assert sorted(found - pinned) == [], "these would be public for good"


def test_the_docs_list_every_public_name():
    listed = [line for line in public_api.PAGE.read_text().splitlines() if line.startswith("| `kiwicha.")]
    assert listed == public_api.rows()


def test_a_name_is_public_only_if_a_page_or_an_example_shows_it():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    lines = [line for file in files for line in file.read_text().splitlines()]
    shown = set(re.findall(r"\w+", " ".join(set(lines).difference(public_api.rows()))))
    assert {name for _, module in public_api.modules() for name in module.__all__} - shown == set()
