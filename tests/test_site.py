"""The site that `make docs` builds."""

import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.long


def build(source, site):
    command = [sys.executable, "-m", "sphinx", "-qW", "-c", ROOT / "docs", source, site]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_site_has_the_pages_and_the_docstrings(tmp_path):
    done = build(ROOT, tmp_path)
    assert done.returncode == 0, done.stderr
    assert "docs/performance.html" in (tmp_path / "index.html").read_text()
    assert "how many bursts there were of each length" in (tmp_path / "docs/api.html").read_text()


def test_diagrams_are_drawn_and_broken_links_fail(tmp_path):
    diagram = '```wavedrom\n{"signal": [{"name": "clock", "wave": "p.."}]}\n```\n'
    (tmp_path / "README.md").write_text(f"# Title\n\n{diagram}\n[a](nowhere.md), [b](#nothing)\n")
    done = build(tmp_path, tmp_path / "site")
    assert done.returncode == 1
    assert "nowhere" in done.stderr and "nothing" in done.stderr
    assert "data:image/svg+xml" in (tmp_path / "site/index.html").read_text()
