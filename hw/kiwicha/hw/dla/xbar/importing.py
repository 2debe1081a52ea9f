"""Bring a user's primitives into a process: from the command line, or from the process that started it."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...config import InputError
from .chain import Kind, Primitives, chain, is_primitive, list_entries, primitive_names
from .primitive import KNOWN

_FROM_FILE = "kiwicha_primitive_"
"""Begins the name of a module that was imported by its path."""


def import_primitives(typed: str) -> str:
    """`primitive_names` of what a user typed, where `FILE.py:CLASS` and `MODULE:CLASS` are imported.

    That runs code, so it is never given text from a file.
    """
    return primitive_names([_import(entry) if ":" in entry else entry for entry in list_entries(typed)])


def _import(entry: str) -> Kind:
    place, _, name = entry.removeprefix("+").rpartition(":")
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else importlib.import_module(place)
    except Exception as error:  # whatever the user's code raises
        raise InputError(f"cannot import the primitive {name!r} from {place}: {error}") from error
    kind: Any = getattr(module, name, None)
    if not is_primitive(kind):
        raise InputError(f"{place} has no subclass of Primitive called {name!r}, with a `name` of its own")
    return kind


def _import_file(path: Path) -> Any:
    spec: Any = importlib.util.spec_from_file_location(
        _FROM_FILE + path.stem.replace(".", "_"), path.absolute()
    )
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def origins(primitives: Primitives) -> dict[str, Kind | str]:
    """What a worker process needs of the user's primitives: each class, or where it was imported from."""
    return {
        kind.name: f"{sys.modules[kind.__module__].__file__}:{kind.__name__}"
        if kind.__module__.startswith(_FROM_FILE)
        else kind
        for kind in chain(primitives)
        if not kind.is_ours()
    }


def adopt(sent: Mapping[str, Kind | str]) -> None:
    """Make `origins` known in this process."""
    for name, origin in sent.items():
        if name not in KNOWN:
            KNOWN[name] = _import(origin) if isinstance(origin, str) else origin
