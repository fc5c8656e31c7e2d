"""What the single and the vector env show alike."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from flapenv import checks
from flapenv.engine.state import State
from flapenv.envs.core import Core
from flapenv.envs.snapshots import Snapshot, restore, snapshot
from flapenv.vehicles.vehicle import Vehicle

if TYPE_CHECKING:
    from flapenv.envs.rendering import Camera

METADATA = {"render_modes": ["rgb_array"], "render_fps": 30}
MAX_SEED = 2**63 - 1
# Observations are never clipped. A vehicle has diverged long before one of them reaches this.
OBSERVATION_BOUND = 1e9


class Common:
    def __init__(self, core: Core, render_mode: str | None) -> None:
        if render_mode is not None:
            checks.one_of("render_mode", render_mode, ["rgb_array"])
        self.core = core
        self.render_mode = render_mode
        self.dt = core.dt  # simulated seconds in one step
        self.sample_period = core.engine.sample_period
        self.action_names = core.engine.action_names
        self.observation_names = core.observation_names
        self._camera: Camera | None = None

    @property
    def vehicle(self) -> Vehicle:
        """The first env's, before any randomisation."""
        return self.core.engine.vehicles[0]

    @property
    def state(self) -> State:
        """The true state as it is now, by name, with one row for each env, even if it is one."""
        return self.core.engine.frozen_state()

    def snapshot(self) -> Snapshot:
        """Everything that the future depends on. It can be restored any number of times."""
        return snapshot(self.core)

    def restore(self, saved: Snapshot) -> NDArray[np.float32]:
        """Go back to a snapshot of this env or a like one, and return its observation.

        A snapshot of one env fills every env of a batch.
        """
        restore(self.core, saved)
        return self.core.observations.copy()

    def _spaces(self) -> tuple[Any, Any]:
        size = len(self.observation_names)
        observation = Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, (size,), np.float32)
        return observation, Box(-1.0, 1.0, (len(self.action_names),), np.float32)

    def _picture(self, env: int) -> NDArray[np.uint8]:
        from flapenv.envs.rendering import Camera

        self._camera = self._camera or Camera(self.core)
        return self._camera.picture(env)

    def _close_camera(self) -> None:
        if self._camera:
            self._camera.close()
            self._camera = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_camera": None}


def core_of(env: Any) -> Core:
    """The batch behind an env, however it is wrapped."""
    inner = getattr(env, "unwrapped", env)
    if not isinstance(inner, Common):
        raise ValueError(
            f"expected a flapenv env from gym.make or gym.make_vec, not {type(inner).__name__}"
        )
    return inner.core
