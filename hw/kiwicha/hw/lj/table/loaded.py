"""A pipeline whose memories a stream writes."""

from collections.abc import Callable, Mapping
from typing import Any

from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from ...pipeline import Pipeline, Timed, flow


class LoadedPipeline(Pipeline):
    """A `Pipeline` with one more port."""

    writes: Any
    """A stream that never stalls. The C library makes its words."""

    def __init__(
        self,
        write: ShapeLike,
        operands: Mapping[str, ShapeLike],
        datapath: Callable[..., Mapping[str, Timed]],
        *,
        meta: ShapeLike = 0,
    ) -> None:
        self._port = In(flow(write))
        self.writes = self._port.signature.create(path=("writes",))
        super().__init__(operands, datapath, meta=meta)

    @property
    def signature(self) -> wiring.Signature:
        return wiring.Signature({**super().signature.members, "writes": self._port})
