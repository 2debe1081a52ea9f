"""How `make docs` builds the README and these pages into a site, with Sphinx."""

import base64
import importlib
import inspect
import itertools
import re
import shutil

import wavedrom
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from kiwicha.hw.config import Config

project = html_title = "Kiwicha"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
highlight_language = "none"
default_role = "code"
myst_heading_anchors = 4
myst_fence_as_directive = ["wavedrom"]
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
python_use_unqualified_type_names = True
# Docstrings are plain text, two modules may have a class of one name, and Pygments knows not every syntax.
suppress_warnings = ["docutils", "ref.python", "misc.highlighting_failure"]
_MEMBERS = "   :members:\n   :undoc-members:\n   :exclude-members: elaborate\n"


class TimingDiagram(SphinxDirective):
    """A block of WaveDrom's JSON, drawn when the site is built, so that reading it needs no script."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        drawing = wavedrom.render("\n".join(self.content)).tostring()
        # As an image, its styles cannot reach the rest of the page.
        source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.encode()).decode()}"
        return [
            nodes.raw(
                "",
                f'<p><img alt="Timing diagram" style="background: white" src="{source}"></p>',
                format="html",
            )
        ]


def _entry(module: str, name: str, value: object) -> str:
    if isinstance(value, type):
        inherited = "   :inherited-members: Config\n" if issubclass(value, Config) else ""
        return f".. autoclass:: {module}.{name}\n{_MEMBERS}{inherited}"
    if inspect.isroutine(value):
        return f".. autofunction:: {module}.{name}\n"
    return f".. py:data:: {module}.{name}\n   :type: {type(value).__name__}\n"


def _reference(api_page: str) -> str:
    """The docstrings of each name in the page's table, once, if possible in the package that defines it."""
    homes: dict[int, tuple[str, str, object]] = {}
    for module, names in re.findall(r"^\| `(kiwicha\.[\w.]+)` \|(.*)", api_page, re.MULTILINE):
        for name in re.findall(r"\w+", names):
            value = getattr(importlib.import_module(module), name)
            if id(value) not in homes or getattr(value, "__module__", "").startswith(module):
                homes[id(value)] = module, name, value
    parts = ["\n## Reference\n"]
    for module, entries in itertools.groupby(sorted(homes.values()), key=lambda home: home[0]):
        directives = "\n".join(_entry(*entry) for entry in entries)
        parts.append(f"### `{module}`\n\n```{{eval-rst}}\n{directives}```\n")
    return "\n".join(parts)


def _extend(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only the site has. A page that the README does not link to is in no menu, and so fails."""
    if page == root_doc:
        pages = dict.fromkeys(re.findall(r"\]\((docs/[\w/-]+|CHANGELOG)\.md", source[0]))
        source[0] += "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"
    elif page == "docs/api":
        source[0] += _reference(source[0])


def _write_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_directive("wavedrom", TimingDiagram)
    app.connect("source-read", _extend)
    app.connect("build-finished", _write_index)
