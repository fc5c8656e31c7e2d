"""A dynamics model's call as one Torch module, with all that the simulator computes around it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flapenv import checks
from flapenv.engine.batch import Engine
from flapenv.engine.fields import INTEGRATED
from flapenv.gradients.torch_kernels import InTorch
from flapenv.kinds.dynamics.backend import LearnedDynamics
from flapenv.learned.kinds import open_model
from flapenv.learned.surrogate import Use
from flapenv.vehicles.files import load_vehicle
from flapenv.vehicles.topology import ACTION_MODES
from surrogates.stepwise.dynamics import DynamicsModel

_FIGURES = ("novelty", "wing_force", "mean_force", "mean_specific_force", "mean_servo_power")


class DynamicsStep(nn.Module):
    """One call of the model's longest stride or, for "angles" actions, one sample.

    The vehicle is the nominal one. `metadata` says what the state holds.
    """

    def __init__(self, model: DynamicsModel, action: str | None = None) -> None:
        super().__init__()
        about = model.description
        span = max(stride.span for stride in about.strides)
        action = action or ("wingbeat" if span > 1 else "angles")
        if checks.one_of("action", action, ACTION_MODES) == "angles":
            span = 1
        mount = "free" if "free" in about.mounts else about.mounts[0]
        vehicles = [load_vehicle(about.vehicle)]
        engine = Engine(vehicles, action=action, mount=mount, sample_rate=1 / about.sample_period)
        engine.set("step_samples", span)
        backend = LearnedDynamics(engine, open_model("model", model), Use(guarded=False))
        engine.backend = backend
        everyone = np.ones(1, bool)
        engine.restart(everyone)
        engine.launch(everyone)
        self._calls = backend.network_calls(torch.float32)
        self.network = self._calls.network  # so that the exporter finds its weights
        self.never_branches = about.backbone == "gated"
        self._run = InTorch(engine)
        self._engine = engine
        self._figures = [name for name in _FIGURES if name not in backend.absent]
        self.output_names = ("next_state", *self._figures)

        physical = [name for name in INTEGRATED if name in about.quantities]
        physical += ["command", "charge"] if engine.layout.topology.battery else ["command"]
        physical += ["stroke_phase"] * (engine.layout.topology.pacer is None)
        self._fields = [*physical, *self._calls.memory]
        first = {name: torch.from_numpy(engine.get(name).reshape(1, -1)) for name in self._fields}
        first |= self._calls.window()
        self._sizes = {name: values.shape[1] for name, values in first.items()}
        self._first = torch.cat([*first.values()], 1)
        self.metadata: dict[str, Any] = {
            "action_names": engine.action_names,
            "step_seconds": span * about.sample_period,
            "state_sizes": self._sizes,
            "first_state": self._first[0].tolist(),
        }

    def blank(self, count: int) -> dict[str, Tensor]:
        action = torch.zeros(count, len(self._engine.action_names))
        return {
            "action": action,
            "wind": torch.zeros(count, 3),
            "state": self._first.repeat(count, 1),
        }

    def forward(self, action: Tensor, wind: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        parts = torch.split(state, list(self._sizes.values()), dim=1)
        given = dict(zip(self._sizes, parts, strict=True))
        given |= {"action": action.clamp(-1, 1), "wind": wind}
        if "stroke_phase" in given:
            samples_in_beat = float(self._engine.get("beat")[0])
            given["phase"] = given["stroke_phase"] * (samples_in_beat / math.tau)
        found = self._calls.step(self._run, given, [*self._fields, *self._figures], first="begin")
        shape_of = self._engine.shape_of
        figures = [found[name].reshape(-1, *shape_of(name)) for name in self._figures]
        return torch.cat([found[name] for name in self._sizes], 1), *figures
