"""Draw a batch's vehicles as they are now."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flapenv.engine.mujoco.drawing import Painter, Pose
from flapenv.engine.mujoco.world import World
from flapenv.envs.core import Core

FLOOR_DEPTH = 8  # wing lengths under the origin, where there is no ground


class Camera:
    def __init__(self, core: Core) -> None:
        self._core = core
        scene = core.config["scene"]
        self._world = World(core.config["ground"], scene and Path(scene).absolute())
        self._painters: dict[int, Painter] = {}

    def picture(self, env: int) -> NDArray[np.uint8]:
        engine = self._core.engine
        kind, vehicle = int(engine.kinds[env]), engine.vehicles[env]
        if kind not in self._painters:
            self._painters[kind] = Painter(vehicle, self._world, -FLOOR_DEPTH * vehicle.wing.length)
        position, attitude, angles, forces, target = (
            engine.get(field, np.array([env]))[0]
            for field in ("position", "attitude", "angle", "wing_force", "goal")
        )
        scene = engine.stepper.scene_positions(env) if engine.stepper else ()
        qpos = np.concatenate([position, attitude, angles, scene])
        aimed = "position_error_x" in self._core.observation_names
        return self._painters[kind].draw(Pose(qpos, forces, target if aimed else None))

    def close(self) -> None:
        while self._painters:
            self._painters.popitem()[1].close()
