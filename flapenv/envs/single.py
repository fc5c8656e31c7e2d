"""The Gymnasium env: a batch of one."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import checks
from flapenv.engine.ends import LAST_TRUNCATION
from flapenv.envs.common import MAX_SEED, METADATA, Common
from flapenv.envs.core import Core
from flapenv.envs.snapshots import Snapshot

Observation = NDArray[np.float32]


class FlapEnv(Common, gymnasium.Env[Observation, ArrayLike]):
    metadata = METADATA

    def __init__(self, core: Core, render_mode: str | None = None) -> None:
        super().__init__(core, render_mode)
        self.observation_space, self.action_space = self._spaces()
        self._shape = (len(self.action_names),)
        self._flying = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`options` may set the start: position, attitude, velocity, angular_velocity."""
        if seed is not None:
            seed = checks.whole("seed", seed, 0, MAX_SEED)
        super().reset(seed=seed)
        self.core.reset(self.core.everyone, None if seed is None else np.array([seed]), options)
        self._flying = True
        return self.core.observations[0].copy(), {}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._flying:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() first")
        values, core = np.asarray(action, np.float32), self.core
        if values.shape != self._shape:
            raise ValueError(
                f"the action must have shape {self._shape}, not {values.shape}: "
                f"{', '.join(self.action_names)}"
            )
        core.step(values[None])
        end, reward, error, *terms = core.scores[0].tolist()
        info: dict[str, Any] = {
            "reward_terms": dict(zip(core.runner.reward_terms, terms, strict=True)),
            "tracking_error": error,
        }
        for name, details in core.details().items():
            info[name] = details[0].item()
        if end:
            self._flying, info["end_reason"] = False, core.runner.end_names[int(end)]
        terminated, truncated = end > LAST_TRUNCATION, 0 < end <= LAST_TRUNCATION
        return core.observations[0].copy(), reward, terminated, truncated, info

    def restore(self, saved: Snapshot) -> Observation:
        observations = super().restore(saved)
        self._flying = not self.core.ended[0]
        return observations[0]  # type: ignore[no-any-return]

    def render(self) -> Any:
        return self._picture(0) if self.render_mode else None

    def close(self) -> None:
        self._close_camera()
