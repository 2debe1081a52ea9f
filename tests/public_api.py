"""The public interface as lines of text. `python -m tests.public_api` records them, and lists the names."""

import argparse
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Protocol

from kiwicha.cli.generate import CORES
from kiwicha.cli.main import _parser
from kiwicha.sw.flow.verilog import _ports
from tests.support import ROOT

PINNED, PAGE = Path(__file__).with_suffix(".txt"), ROOT / "docs/api.md"


def modules():
    """Each module that has an `__all__`, by name."""
    for top in ("hw", "sim", "sw"):
        for file in sorted((ROOT / top).rglob("*.py")):
            if re.search(r"^__all__ ", file.read_text(), re.MULTILINE):
                name = ".".join(file.relative_to(ROOT / top).with_suffix("").parts).removesuffix(".__init__")
                yield name, importlib.import_module(name)


def _signature(function):
    """Without annotations, whose spelling varies with the versions of Python and numpy."""
    parameters = [
        each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()
    ]
    return re.sub(r"<function (\S+) at \w+>", r"\1", str(inspect.Signature(parameters)))


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("kiwicha")]
    # What overrides another library's method has that library's signature.
    theirs = {name for base in kind.__mro__ if base not in ours for name in vars(base)} | {"elaborate"}
    special = ("__call__", "__enter__", *(() if Protocol in kind.__bases__ else ("__init__",)))
    for name in sorted({name for base in ours for name in vars(base)}):
        if name in special or not (name.startswith("_") or name in theirs):
            member = inspect.getattr_static(kind, name)
            function = getattr(member, "__func__", member)
            yield name + (_signature(function) if inspect.isfunction(function) else "")


def _python():
    for module_name, module in modules():
        for name in module.__all__:
            value, full = getattr(module, name), f"{module_name}.{name}"
            yield full + (_signature(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value):
                yield from (f"{full}.{member}" for member in _members(value))


def _options(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _options(command)
        elif action.default != argparse.SUPPRESS:
            need = "required" if action.required and action.nargs != "?" else f"= {action.default!r}"
            yield from (f"{parser.prog} {name} {need}" for name in action.option_strings or [action.dest])
            yield from (f"{parser.prog} {action.dest} may be {choice}" for choice in action.choices or ())


def _hardware():
    for name, path in CORES.items():
        kind = pkgutil.resolve_name(path)
        core = kind(kind.config_type())
        for port, value, is_input in _ports(core):
            yield f"{name} {'input' if is_input else 'output'} {port}, {len(value)} bits"
        for register in core.registers:
            yield f"{name} register {register.offset:#05x} {register.name}, {register.access.value}"
            for field, at in register.shape if register.fields else ():
                yield f"{name} field {register.name}.{field}, {at.width} bits from {at.offset}"


def rows():
    """Of the page's table of names."""
    return [
        f"| `{name}` | {', '.join(f'`{each}`' for each in module.__all__)} |" for name, module in modules()
    ]


def lines():
    return [*_python(), *_options(_parser()), *_hardware()]


if __name__ == "__main__":
    PINNED.write_text("\n".join([*lines(), ""]))
    PAGE.write_text(
        re.sub(r"(^\| `kiwicha\..*\n)+", "\n".join([*rows(), ""]), PAGE.read_text(), flags=re.MULTILINE)
    )
