"""A small seeded job for each core. It gives its results from a device, or with none from the reference.

Each imports its own core's software, whose extra the others do not need.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..device import Device

Results = NDArray[Any]
_CUTOFF, _SPACING, _SIDE = 2.5, 1.1, 9.0


def _network(config: Any, device: Device | None) -> Results:
    """Two convolutions with a pool between them. The first fills the array of every preset up to `medium`."""
    from onnx import TensorProto, helper, numpy_helper

    from ..dla import Runner, compile_model

    random = np.random.default_rng(0)
    frames = random.standard_normal((2, 16, 6, 6), np.float32)
    weights = {"a": (16, 16, 3, 3), "b": (8, 16, 1, 1)}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "a"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["active"]),
            helper.make_node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
            helper.make_node("Conv", ["pooled", "b"], ["y"]),
        ],
        "self-test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, *frames.shape[1:]])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 8, 2, 2])],
        [
            numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
            for name, shape in weights.items()
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    runner = Runner(compile_model(model, frames, config=config), device or "reference")
    return runner.run(frames, profile=False).outputs["y"]


def _random_policy(config: Any, inputs: int, actions: int, **scaling: Any) -> Any:
    from ..actor import Policy

    random, hidden = np.random.default_rng(0), min(config.max_width, 32)
    sizes = (inputs, hidden, actions) if config.max_layers > 1 else (inputs, actions)
    weights = [random.normal(0, size**-0.5, (sizes[at + 1], size)) for at, size in enumerate(sizes[:-1])]
    return Policy.from_arrays(weights, [0.1] * len(weights), ["relu", "tanh"][-len(weights) :], **scaling)


def _policy(config: Any, device: Device | None) -> Results:
    from ..actor import ActorDriver, quantize_policy

    states = np.random.default_rng(1).normal(size=(16, min(config.max_inputs, 8)))
    policy = quantize_policy(
        _random_policy(config, states.shape[1], min(config.max_actions, 2)), states, config, accept_loss=True
    )
    if device is None:
        return policy.decode(policy.infer(policy.encode(states))[0])
    driver = ActorDriver(device, config)
    driver.load(policy)
    return driver(states)


def _loop(config: Any, device: Device | None) -> Results:
    """The modulation after each turn of a noisy bunch, with the last power values as the state."""
    from .. import feedback

    # A board's clock runs on while the host prepares samples, so the time-out is the longest.
    size = min(config.max_inputs, 4)
    loop = feedback.FeedbackSettings(
        raw=True, raw_samples=size, decimation=1, amplitude_limit=0.5, timeout=(1 << 32) - 1
    )
    turns = np.random.default_rng(1).integers(0, 200, (24, 1, 1, 8))
    powers = feedback.power_values(turns[:, 0], loop)
    network = _random_policy(config, size, 1, state_mean=powers.mean(), state_deviation=powers.std())
    states = np.lib.stride_tricks.sliding_window_view(powers, size)
    policy = feedback.quantize_for_feedback(network.then_scale(0.4, 0), states, config, accept_loss=True)
    if device is None:
        reference = feedback.FeedbackReference(config, loop, policy)
        return np.array([reference.step(power)[0] for power in powers.tolist()])
    driver = feedback.FeedbackDriver(device, config, loop)
    driver.load(policy)
    driver.start()
    levels = [driver.step(samples) for samples in turns]
    driver.stop()
    return np.array(levels)


def _crystal() -> tuple[Any, Any]:
    """64 shaken atoms in a periodic box, and their potential."""
    from ase import Atoms

    from ..lj import LennardJones

    sites = _SPACING * np.indices((4, 4, 4)).reshape(3, -1).T
    positions = sites + np.random.default_rng(0).normal(0, 0.03, sites.shape)
    atoms = Atoms(positions=positions, masses=np.ones(len(sites)), cell=[_SIDE] * 3, pbc=True)
    return atoms, LennardJones(cutoff=_CUTOFF, shift=True)


def _forces(config: Any, device: Device | None) -> Results:
    from ..lj import open_forces

    with open_forces(config, device or "reference") as core:
        found = core.compute(*_crystal())
    return np.append(found.forces, found.energy)


def _dynamics(config: Any, device: Device | None) -> Results:
    from ..lj import run_md

    atoms, potential = _crystal()
    log = run_md(atoms, potential, steps=4, interval=4, dt=0.005, config=config, device=device or "reference")
    return np.concatenate([atoms.positions.ravel(), atoms.get_momenta().ravel(), log.total])


JOBS: dict[str, Callable[[Any, Device | None], Results]] = {
    "dla": _network,
    "actor": _policy,
    "feedback": _loop,
    "lj-pair": _forces,
    "lj-engine": _forces,
    "lj-md": _dynamics,
}
