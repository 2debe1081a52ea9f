"""The file in which a server keeps the policy that it learns."""

import contextlib
import logging
import os
from pathlib import Path

import numpy as np

from kiwicha.hw.config import InputError

from ..actor.stored import StoredPolicy, policy_arrays
from ..files import PathLike, atomic_write
from ..files.claims import numbered_names

_log = logging.getLogger("kiwicha")


class PolicyOutput:
    """A server saves its latest policy, which may be far worse than one that `path` holds already.

    So such a file stays until the new policy has learnt, and is then kept under another name. That is not
    needed if it is the `resumed` policy, from which the learning goes on.
    """

    def __init__(self, path: PathLike, resumed: StoredPolicy | None) -> None:
        self.path = Path(path)
        self.holds_earlier = self.path.is_file() and self.path.stat().st_size > 0 and not self._holds(resumed)

    def _holds(self, policy: StoredPolicy | None) -> bool:
        with contextlib.suppress(InputError):
            if policy is not None:
                stored, wanted = policy_arrays(StoredPolicy.load(self.path)), policy_arrays(policy)
                return all(np.array_equal(stored.get(name, []), wanted[name]) for name in wanted)
        return False

    def save(self, policy: StoredPolicy, *, has_learnt: bool) -> None:
        if self.holds_earlier and self.path.is_file():
            if not has_learnt:
                return
            names = numbered_names(self.path.with_suffix(f".earlier{self.path.suffix}"))
            kept = next(name for name in names if not os.path.lexists(name))
            with atomic_write(kept, mode=self.path.stat().st_mode & 0o666) as file:
                file.write(self.path.read_bytes())
            _log.info("What %s held is kept as %s", self.path, kept)
        self.holds_earlier = False
        policy.save(self.path)
