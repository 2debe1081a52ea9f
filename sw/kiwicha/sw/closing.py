"""A base for whatever holds a device, a socket or a thread."""

import abc
from typing import Self


class Closing(abc.ABC):
    """As a context manager, it calls `close` at the end of the block."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def close(self) -> None: ...
