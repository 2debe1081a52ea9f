"""AXI4 and AXI4-Lite signatures, seen from the manager, with the specification's signal names."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

ADDRESS_BITS = 32
OKAY, SLVERR = 0b00, 0b10


def _channel(prefix: str, *, forward: bool = True, **widths: int) -> dict[str, wiring.Member]:
    along, against = (Out, In) if forward else (In, Out)
    members = {prefix + name: along(width) for name, width in widths.items()}
    return members | {f"{prefix}valid": along(1), f"{prefix}ready": against(1)}


class AxiLite(wiring.Signature):
    """AXI4-Lite with 32 data bits, and addresses of `address_bits`."""

    def __init__(self, *, address_bits: int) -> None:
        super().__init__(
            _channel("aw", addr=address_bits, prot=3)
            | _channel("w", data=32, strb=4)
            | _channel("b", forward=False, resp=2)
            | _channel("ar", addr=address_bits, prot=3)
            | _channel("r", forward=False, data=32, resp=2)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AxiLite) and self.members == other.members


class Axi(wiring.Signature):
    """AXI4 with words of `data_bits`, 32 address bits and one ID. `read` and `write` choose the channels."""

    def __init__(self, *, data_bits: int, read: bool = True, write: bool = True) -> None:
        address = {"id": 1, "addr": ADDRESS_BITS, "len": 8, "size": 3, "burst": 2, "cache": 4, "prot": 3}
        members: dict[str, wiring.Member] = {}
        if write:
            members |= _channel("aw", forward=True, **address)
            members |= _channel("w", data=data_bits, strb=data_bits // 8, last=1)
            members |= _channel("b", forward=False, id=1, resp=2)
        if read:
            members |= _channel("ar", forward=True, **address)
            members |= _channel("r", forward=False, id=1, data=data_bits, resp=2, last=1)
        super().__init__(members)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axi) and self.members == other.members
