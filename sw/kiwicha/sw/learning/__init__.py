"""DDPG for the actor's policies: the learner, its checkpoints, and the TCP server with its client.

Functions that take a gymnasium environment need the `beam` extra.
"""

from .agent import Agent, Controller
from .client import play_remote
from .ddpg import DdpgSettings
from .server import PolicyServer
from .training import Training, mean_return, train_policy

__all__ = [
    "Agent",
    "Controller",
    "DdpgSettings",
    "PolicyServer",
    "Training",
    "mean_return",
    "play_remote",
    "train_policy",
]
