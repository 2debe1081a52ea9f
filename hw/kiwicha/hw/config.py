"""Checked, frozen configurations with named presets."""

import dataclasses
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from .parameters import InputError, require_among

__all__ = ["Config", "InputError"]

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _default(defaults: Mapping[str, Any], key: str) -> Any:
    if key not in defaults:
        raise InputError(f"there is no setting {key!r}; choose from {', '.join(defaults)}")
    return defaults[key]


def parse_settings(settings: Iterable[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `KEY=VALUE` texts into values, each of the type of its default."""
    changes: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"the setting {setting!r} has no value; write KEY=VALUE")
        kind = type(_default(defaults, key))
        try:
            changes[key] = _BOOLEANS[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
            raise InputError(f"{key} must be {wanted}, not {text!r}") from None
    return changes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Base of every core's configuration.

    A subclass is a frozen, keyword-only dataclass of `int`, `bool` and `str` fields whose defaults
    are the preset `small`. It lists in `presets` how the others differ, and checks itself in
    `__post_init__`.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"small": {}}
    """For each preset, the fields in which it differs from the defaults."""

    @classmethod
    def preset(cls, name: str = "small", /, **changes: Any) -> Self:
        """The preset `name`, with some fields changed."""
        if name not in cls.presets:
            raise InputError(f"there is no preset {name!r}; choose from {', '.join(cls.presets)}")
        for key in changes:
            _default(cls._defaults(), key)
        return cls(**{**cls.presets[name], **changes})

    @classmethod
    def parse_settings(cls, settings: Iterable[str]) -> dict[str, Any]:
        """Turn `KEY=VALUE` texts into changes for `preset`."""
        return parse_settings(settings, cls._defaults())

    @property
    def fingerprint(self) -> int:
        """32 bits that tell configurations apart.

        A core shows them in its `config` register, mixed with the layouts of any program that it runs.
        """
        return zlib.crc32(json.dumps(dataclasses.asdict(self), sort_keys=True).encode())

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {field.name: field.default for field in dataclasses.fields(cls)}

    def _require(self, key: str, allowed: Sequence[Any]) -> None:
        require_among(key, getattr(self, key), allowed)
