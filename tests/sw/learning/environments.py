"""A small environment that DDPG solves in a few hundred steps."""

import gymnasium
import numpy as np
from gymnasium import spaces

from kiwicha.sw.learning import DdpgSettings

SMALL = DdpgSettings(
    layers=2, width=16, warm_up=100, gamma=0.5, actor_rate=3e-3, critic_rate=1e-2, publish_every=50
)


class Aim(gymnasium.Env):
    """Name the target. Its state is a dictionary, and its action a matrix with ranges far from [-1, 1]."""

    def __init__(self):
        self.observation_space = spaces.Dict(target=spaces.Box(990, 1010, (1,)), side=spaces.Discrete(2))
        self.action_space = spaces.Box(np.float32([[0, -30]]), np.float32([[4, -10]]))

    def _draw(self):
        self._target, self._side = self.np_random.uniform(-1, 1), int(self.np_random.integers(2))
        return {"target": np.float32([1000 + 10 * self._target]), "side": self._side}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = 10
        return self._draw(), {}

    def step(self, action):
        assert action in self.action_space
        miss = (action[0, 0] - 2 - self._target) ** 2 + ((action[0, 1] + 20) / 5 - self._side) ** 2
        self._left -= 1
        return self._draw(), -float(miss), self._left == 0, False, {}
