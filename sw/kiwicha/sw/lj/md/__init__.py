"""The host's side of `lj-md`."""

from .simulation import MdSimulation, RunStopped, Sample
