"""What a hoverer's errors will still cost after a horizon ends, by the linear model of its trim.

Without this a short horizon rewards a dash at the target that ends in a growing swing. A long one
would see that, but where wings strike their stops its gradients are chaotic.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flapenv.control.regulator import regulators
from flapenv.engine.trim import trim
from flapenv.engine.trim.beat import BODY, YAW
from flapenv.engine.trim.stability import BODY_STATES
from flapenv.envs.core import BatchedEnv
from flapenv.tasks.flight import Flight
from flapenv.tasks.traceable import is_traceable

GAIN = 0.5  # of the regulator that stands for the policy: our choice


class CostToGo(NamedTuple):
    """A quadratic form in the body's errors, which is about 1 at a wing's length from the goal."""

    columns: list[int]  # of the body's states among the observations
    centre: Tensor  # those in trim
    matrix: Tensor
    beat_steps: int

    def __call__(self, observations: Tensor) -> Tensor:
        """For each env, from the last wingbeat of (steps, envs, observations)."""
        errors = observations[-self.beat_steps :, :, self.columns].mean(0) - self.centre
        # The model is that of errors along the nose and across it.
        cos, sin = errors[:, YAW, None].cos().detach(), errors[:, YAW, None].sin().detach()
        forward, left = errors[:, [0, 3]], errors[:, [1, 4]]
        errors[:, [0, 3]] = cos * forward + sin * left
        errors[:, [1, 4]] = cos * left - sin * forward
        return ((errors @ self.matrix) * errors).sum(1)


def cost_to_go(core: BatchedEnv) -> CostToGo | None:
    """That of an env which observes a hovering body's whole state, if a regulator can hold it."""
    task, engine = core.task, core.engine
    vehicle = engine.vehicles[0]
    names = core.observation_names
    if not (isinstance(task, Flight) and is_traceable(task, "observe")) or task.speed(vehicle):
        return None
    if (engine.action, engine.mount) != ("wingbeat", "free") or {*BODY_STATES} - {*names}:
        return None
    try:
        flight = trim(vehicle, 0.0, load_surrogate=engine.backend.load_surrogate)
        matrix = regulators(flight, list(range(BODY)))[-1].cost_to_go(GAIN)
    except ValueError:
        return None
    place = np.trace(matrix[:3, :3]) / 3 * vehicle.wing.length**2
    if not place:
        return None
    centre = flight.orbit[:, :BODY].mean(axis=0) * (np.arange(BODY) // 3 == YAW // 3)
    return CostToGo(
        [names.index(name) for name in BODY_STATES],
        torch.from_numpy(centre).float(),
        torch.from_numpy(matrix / place).float(),
        max(1, round(1 / (vehicle.stroke.frequency * core.dt))),
    )
