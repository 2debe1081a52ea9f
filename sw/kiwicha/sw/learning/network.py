"""A ReLU network with backpropagation and Adam, in float32 numpy.

Networks this small spend their time in numpy's calls, not in arithmetic. So all parameters lie in one
vector, each bias is a row of its layer's matrix, and no buffer is allocated twice.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Singles = NDArray[np.float32]

_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.999, 1e-8
# Moments of dead neurons decay for ever, and denormal numbers are slow on some processors.
_FLUSH_EVERY, _TINY = 64, 1e-30
_HUGE = 1e15  # one larger gradient would leave an infinite moment for good


def _matrices(vector: Singles, sizes: Sequence[int]) -> list[Singles]:
    ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in pairwise(sizes)])
    return [part.reshape(-1, size) for part, size in zip(np.split(vector, ends[:-1]), sizes[1:], strict=True)]


class Network:
    """Dense layers for batches of a fixed size. Fill `inputs`, then call `forward` and `backward`."""

    def __init__(self, sizes: Sequence[int], batch: int) -> None:
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
        self.parameters, self.gradient = np.zeros((2, count), np.float32)
        self.layers = _matrices(self.parameters, sizes)
        """Each is (inputs + 1, outputs), with the bias last."""
        self._gradients = _matrices(self.gradient, sizes)
        # A batch is a column, so that the row of ones for the bias leaves the rest contiguous.
        self._values = [np.ones((size + 1, batch), np.float32) for size in sizes]
        self._neurons = [values[:-1] for values in self._values]
        self._errors = [np.empty((size, batch), np.float32) for size in sizes[:-1]]
        self.inputs = self._neurons[0]
        """(inputs, batch)"""

    def randomize(self, generator: np.random.Generator) -> None:
        """The last layer starts small, so that the first actions and values are near zero."""
        for layer in self.layers:
            bound = 3e-3 if layer is self.layers[-1] else (len(layer) - 1) ** -0.5
            layer[:] = generator.uniform(-bound, bound, layer.shape)

    def forward(self) -> Singles:
        """The last layer's sums, as (outputs, batch). The next call overwrites them."""
        for layer, values, out in zip(self.layers, self._values, self._neurons[1:], strict=False):
            np.matmul(layer.T, values, out=out)
            if layer is not self.layers[-1]:
                np.maximum(out, 0, out=out)
        return self._neurons[-1]

    def backward(self, error: NDArray[Any], *, learn: bool = True) -> Singles:
        """From the slope at the outputs, fill `gradient`; or without `learn`, give that at the inputs."""
        for n in reversed(range(len(self.layers))):
            if learn:
                np.matmul(self._values[n], error.T, out=self._gradients[n])
            if n or not learn:
                error = np.matmul(self.layers[n][:-1], error, out=self._errors[n])
            if n:
                error *= self._neurons[n] > 0
        return error


class Adam:
    """Kingma and Ba's optimiser, for one `Network`."""

    def __init__(self, network: Network, rate: float) -> None:
        self._network, self._rate = network, rate
        self.moments = np.zeros((2, len(network.parameters)), np.float32)
        self._work = np.empty_like(network.parameters)

    def step(self, number: int) -> None:
        """Apply the network's gradient. `number` counts the steps from 1."""
        gradient, (mean, square), work = self._network.gradient, self.moments, self._work
        np.clip(gradient, -_HUGE, _HUGE, out=gradient)
        # Both moments are kept as plain decaying sums, and their factors move into the rate.
        mean *= _MOMENTUM
        mean += gradient
        square *= _MEMORY
        square += np.square(gradient, out=work)
        spread = ((1 - _MEMORY) / (1 - _MEMORY**number)) ** 0.5
        np.sqrt(square, out=work)
        work += _EPSILON / spread
        np.divide(mean, work, out=work)
        work *= self._rate * (1 - _MOMENTUM) / (1 - _MOMENTUM**number) / spread
        self._network.parameters -= work
        if number % _FLUSH_EVERY == 0:
            self.moments *= abs(self.moments) > _TINY
