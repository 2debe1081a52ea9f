"""The C files that every core shares."""

from importlib import resources
from pathlib import Path

from kiwicha.hw.bus import control_table
from kiwicha.hw.link import protocol

_CONSTANTS = (
    *("FORMAT", "DEFAULT_PORT", "MAX_COUNT", "REQUEST_WORDS", "REPLY_WORDS", "KEY_WORDS"),
    *("WINDOW", "STEP_WORDS", "STEPS_PATIENCE"),
)
_ENUMS = {
    "SPACE": protocol.Space,
    "STATUS": protocol.Status,
    "MEMORY_STATE": protocol.MemoryState,
    "ACTION": protocol.Action,
}


def packaged(package: str, *names: str) -> dict[str, bytes]:
    """Source files that ship in `package`, by file name."""
    return {Path(name).name: resources.files(package).joinpath(name).read_bytes() for name in names}


def _protocol_header() -> bytes:
    numbers = {name: getattr(protocol, name) for name in _CONSTANTS}
    numbers |= {f"{prefix}_{each.name}": each.value for prefix, kind in _ENUMS.items() for each in kind}
    for prefix in "REQUEST", "REPLY", "STEP":
        for name, field in getattr(protocol, prefix):
            word, shift = divmod(field.offset, 32)
            places = {"WORD": word, "SHIFT": shift, "MASK": f"{(1 << min(field.width, 32)) - 1:#x}u"}
            numbers |= {f"{prefix}_{name.upper()}_{part}": value for part, value in places.items()}
    numbers |= {f"STATE_{str(name).upper()}_BYTE": field.offset // 8 for name, field in protocol.BOARD_STATE}
    numbers["STATE_BYTES"] = protocol.BOARD_STATE.size // 8
    lines = [f"#define KIWICHA_{name} {value}" for name, value in numbers.items()]
    guard = ["#ifndef KIWICHA_PROTOCOL_H", "#define KIWICHA_PROTOCOL_H"]
    return "\n".join(
        ["/* A board's protocol. Generated from its hardware. */", *guard, *lines, "#endif\n"]
    ).encode()


def portable_files() -> dict[str, bytes]:
    """Those that need no operating system."""
    common = control_table(identity=b"", fingerprint=0, errors=(), registers=())
    pairs = (f"kiwicha{part}.{suffix}" for part in ("", "_queue", "_link", "_board") for suffix in "hc")
    return {
        **packaged("kiwicha.sw.c", *pairs, "kiwicha_wire.c", "kiwicha_try.h"),
        "kiwicha_control_registers.h": common.c_header("kiwicha").encode(),
        "kiwicha_protocol.h": _protocol_header(),
    }


def transport_files() -> dict[str, bytes]:
    return {
        **portable_files(),
        **packaged("kiwicha.sw.c", "kiwicha_virtual.c", "kiwicha_linux.c", "kiwicha_udp.c"),
        **packaged("kiwicha.sim", "harness/kiwicha_device.h"),
    }
