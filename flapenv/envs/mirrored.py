"""An action space of mirrored flight alone."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import VectorActionWrapper, VectorEnv
from gymnasium.vector.utils import batch_space

from flapenv.envs.common import core_of
from flapenv.vehicles.topology import mirror_halves


def MirroredActions(env: Any) -> Any:
    """Wrap a single or a vector env so that each action moves the left side and the right alike.

    Its `action_names` are those of the left side, and of whatever has no twin.
    """
    return (_MirroredVectorEnv if isinstance(env, VectorEnv) else _MirroredEnv)(env)


class _Mirrored:
    """What the single and the vector wrapper share: the map from half an action to a whole one."""

    def _narrow(self, env: Any) -> Box:
        engine = core_of(env).engine
        self._halves = mirror_halves(engine.layout.topology.mirror_actions(engine.action), 1)
        self.action_names = tuple(engine.action_names[k] for k in self._halves.argmax(axis=1))
        return Box(-1.0, 1.0, (len(self._halves),), np.float32)

    def _whole(self, actions: Any) -> Any:
        if np.shape(actions)[-1:] != (len(self._halves),):
            raise ValueError(
                f"a mirrored action has {', '.join(self.action_names)}, "
                f"not shape {np.shape(actions)}"
            )
        return (actions @ self._halves).astype(np.float32)


class _MirroredEnv(_Mirrored, gymnasium.ActionWrapper[Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.action_space = self._narrow(env)

    def action(self, action: Any) -> Any:
        return self._whole(action)


class _MirroredVectorEnv(_Mirrored, VectorActionWrapper):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.single_action_space = self._narrow(env)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def actions(self, actions: Any) -> Any:
        return self._whole(actions)
