"""The port on which the bridge reaches its targets, a byte at a time."""

from typing import Any

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import register
from .protocol import MAX_COUNT

BytePort = wiring.Signature(
    {
        "valid": Out(1),
        "write": Out(1),
        "address": Out(32),
        "index": Out(range(MAX_COUNT)),
        "write_data": Out(8),
        "ready": In(1),
        "refused": In(1),
        "read_data": In(8),
    }
)
"""Byte `index` of a request for `address`. `refused` and `read_data` count while `valid` and `ready`.

All else holds still from a cycle before `valid`, which falls after `ready`, or when the bridge gives up.
"""


def decode(m: Module, port: Any, targets: list[tuple[Any, Any]]) -> None:
    """Join `port` to the target whose condition holds. With none, the access is refused."""
    m.d.comb += [port.ready.eq(1), port.refused.eq(1)]
    for condition, target in targets:
        for name in ("write", "address", "index", "write_data"):
            m.d.comb += getattr(target.port, name).eq(getattr(port, name))
        with m.If(register(m, condition, "chosen")):
            m.d.comb += [target.port.valid.eq(port.valid), port.ready.eq(target.port.ready)]
            m.d.comb += [port.refused.eq(target.port.refused), port.read_data.eq(target.port.read_data)]
