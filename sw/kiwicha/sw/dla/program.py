"""A compiled program, and its file."""

import dataclasses
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.xbar import UnknownPrimitiveError

from ..files import PathLike
from ..progress import Progress, quiet
from .format.codec import UnknownFieldError
from .format.consistency import check_batch
from .format.container import read_sections, write_sections
from .format.migrations import migrate
from .format.stored import from_sections, to_sections
from .network import Feed, Fetch, HostStep, Network
from .schedule import Image, schedule

_DAMAGE = (LookupError, TypeError, ValueError, ArithmeticError, RecursionError, SyntaxError, zlib.error)
"""What reading, or scheduling, raises on a file whose parts do not fit."""
_MOST_MOVED = 1 << 27
"""The host holds several indices for each value of a batch."""


def scheduled(network: Network, config: DlaConfig, batch: int, progress: Progress) -> Image:
    """The image in which `batch` frames share each job."""
    check_batch(batch)
    moved = sum(step.view.index.size for step in network.steps if isinstance(step, Feed | Fetch))
    if batch > 1 and batch * moved > _MOST_MOVED:
        raise InputError(
            f"{batch} frames move {batch * moved:,} values between host and core, and the limit for a job is "
            f"{_MOST_MOVED:,}; lower the batch"
        )
    return schedule(network, config, progress, batch=batch)


@dataclass(frozen=True)
class Program:
    """A model compiled for the core `config`. Make one with `compile_model` or `load`."""

    config: DlaConfig
    _network: Network = dataclasses.field(repr=False)
    _image: Image = dataclasses.field(repr=False)

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's shape for one frame."""
        return {port.name: port.shape for port in self._network.inputs}

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        return {port.name: port.shape for port in self._network.outputs}

    @property
    def batch(self) -> int:
        """The frames that share a job, and with it one load of the weights."""
        return self._image.batch

    @property
    def jobs(self) -> int:
        """How often the host starts the core for one batch."""
        return len(self._image.jobs)

    @property
    def macs(self) -> int:
        """The nominal multiplications of the nodes on the core, for one frame."""
        return sum(layer.macs for layer in self._network.layers)

    @property
    def host_ops(self) -> list[str]:
        """The types of the nodes that the host computes."""
        steps = self._network.steps
        return list(dict.fromkeys(op for step in steps if isinstance(step, HostStep) for op in step.ops))

    @property
    def host_share(self) -> float | None:
        """The host's share of the work: its multiplications, or its values where it sums no products.

        None for a program whose file is too old to say.
        """
        works = [step.work for step in self._network.steps if isinstance(step, HostStep)]
        host = sum(work or 0 for work in works)
        core = sum(layer.macs or layer.geometry.pixels * len(layer.weights) for layer in self._network.layers)
        return None if None in works else host / max(host + core, 1)

    @property
    def input_repeat(self) -> int:
        """The most times that the host writes one input value, to fold the first layer."""
        return max(
            (int(np.bincount(each.index[each.index >= 0]).max(initial=1)) for each in self._image.written),
            default=1,
        )

    @property
    def estimated_cycles(self) -> int:
        """The compiler's estimate for one frame, on the memory `dram`."""
        return round(sum(sum(job.estimates) for job in self._image.jobs) / self._image.batch)

    @property
    def memory_bytes(self) -> int:
        return self._image.memory_bytes

    def rescheduled(
        self, config: DlaConfig | None = None, *, batch: int | None = None, progress: Progress = quiet
    ) -> Self:
        """For another batch, or another core with the same widths of numbers. It gives the same bits."""
        config, batch = config or self.config, self.batch if batch is None else batch
        if (config, batch) == (self.config, self.batch):
            return self
        for key in ("activation_bits", "weight_bits"):
            if (has := getattr(self.config, key)) != (asked := getattr(config, key)):
                raise InputError(
                    f"the program was quantised for {key}={has}, not {asked}; compile the model again"
                )
        return type(self)(config, self._network, scheduled(self._network, config, batch, progress))

    def save(self, path: PathLike) -> None:
        write_sections(path, to_sections(self.config, self._network, self._image))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a file of any version. One for an earlier instruction set is scheduled again."""
        version, sections = read_sections(path)
        try:
            stored = from_sections(migrate(version, sections))
            image = stored.image or scheduled(stored.network, stored.config, stored.batch, quiet)
        except UnknownFieldError as error:
            raise InputError(
                f"{path} has {error}, which this Kiwicha does not know; upgrade Kiwicha, or compile it again"
            ) from None
        except UnknownPrimitiveError as error:
            raise InputError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged ({error!r}); compile it again") from None
        return cls(stored.config, stored.network, image)
