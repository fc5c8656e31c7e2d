"""An env's steps as functions that Torch can differentiate: its rewards and observations too.

The env itself flies forward, with its wind, noise and randomised vehicles. On the way back each
step is flown again on a tape, with the wind and the goal's piece held as they were at its start.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flapenv.engine.ends import LAST_TRUNCATION
from flapenv.engine.fields import INTEGRATED
from flapenv.engine.tape import SAMPLE, Tape
from flapenv.envs.core import Core
from flapenv.tasks.running import END
from flapenv.tasks.traced import TracedRunner

_CARRIED = (*INTEGRATED, "command", "phase")


class Stepping:
    """A `link` stands for the envs' state in Torch's graph. It holds no values, only gradients."""

    def __init__(self, core: Core) -> None:
        engine = core.engine
        if not isinstance(core.runner, TracedRunner) or engine.stepper or core.loop:
            raise ValueError(
                "gradients need a built-in task on the native engine with blade elements, and no "
                "loop or surrogate: use ppo or sac for anything else"
            )
        self.core, script = core, ("rates", *SAMPLE * core.step_samples, "score", "observe")
        tape = Tape(engine, script, (*_CARRIED, "action", "previous_action"), double=False)
        taken = tape.rows([*_CARRIED, "action", "observation", "scores"])
        self.tape, self.plan = tape, tape.plan(script, (), [], taken)
        self.linked, self.actions = tape.rows([*_CARRIED, "previous_action"]), tape.rows(["action"])

    def cut(self) -> Tensor:
        """A link to nothing earlier."""
        return torch.zeros(self.core.size, len(self.linked))

    def __call__(self, link: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Step the env. Gives the next link, and its observations and scores."""
        found: tuple[Tensor, Tensor, Tensor] = _Step.apply(self, link, actions)  # type: ignore[no-untyped-call]
        return found


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, env: Stepping, link: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        core, values = env.core, actions.detach().numpy()
        core.engine.run(("begin",))
        context.env, context.before = env, env.tape.snapshot({"action": values})
        retries = core.engine.get("retries")
        core.step(values)
        retried = core.engine.get("retries") > retries
        context.parted = retried | (core.scores[:, END] > LAST_TRUNCATION)
        seen = (core.observations.copy(), core.scores.astype(np.float32))
        return torch.zeros_like(link), *map(torch.from_numpy, seen)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        env = context.env
        found = env.tape.pull_back(env.plan, context.before, torch.cat(gradients, 1).numpy())
        found[context.parted] = 0  # the env stopped or stepped back, where the tape flew on
        return None, *(torch.from_numpy(found[:, rows]) for rows in (env.linked, env.actions))
