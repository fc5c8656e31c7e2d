"""Fly a batch on a dynamics model.

One call of a network gives every sample of its stride. The schedule still walks through them, so
that queued commands, goals, errors, endings, delayed observations and recordings are as in the
physics. The kernels named here come from `kernels.py`, `layers.py` and `engine/look_ahead.py`.
"""

import numpy as np
import torch

from flapenv.arrays import Indices, Singles
from flapenv.engine import look_ahead
from flapenv.engine.batch import Engine
from flapenv.engine.fields import FIELDS, Role
from flapenv.engine.schedule import (
    AIM,
    FINISH,
    ISSUE,
    STORE,
    IfFlagged,
    IfRunning,
    Repeat,
    Schedule,
    Stage,
    optional,
)
from flapenv.kinds.dynamics.calls import StrideCalls
from flapenv.kinds.dynamics.centres import Centres
from flapenv.kinds.dynamics.kernels import HALVES, DynamicsKernels
from flapenv.kinds.dynamics.layers import bind_layers
from flapenv.kinds.dynamics.quantities import InputSpec, Quantities
from flapenv.learned.channels import EXACT, POSE
from flapenv.learned.kinds import Model
from flapenv.learned.novelty import attach_guard
from flapenv.learned.origins import require_same_vehicle, tell_of_earlier_physics
from flapenv.learned.surrogate import SurrogateBackend, Use, replacing_physics
from surrogates.stepwise.backbone import WINDOW
from surrogates.stepwise.dynamics import DynamicsDescription

# CPU seconds of a wingbeat, from docs/dynamics-model.md. A sequence network's is our estimate.
STRIDE_COST, SAMPLE_COST, HISTORY_COST = 4e-6, 3e-5, 1e-3
# What a long stride gives only if the model's `forces_inside` says so. It always gives the means.
_FORCES = {"specific_force", "force", "wing_force", "wing_moment", "cz"}
# What a task may judge at each sample without needing the whole state there.
_KNOWN_WITH_POSE = {*POSE, "goal", *(field.name for field in FIELDS if field.role is Role.SETTING)}
# The network's call, up to the features from which each of its samples is read.
_CALL = Schedule("hidden_layers", "path_head", "measure_novelty", "guard")
_PLACE_STATE = Schedule("place", "linkages", "place_flow")  # of the flagged vehicles
_WHOLE_STATE = Schedule("pose_head", "state_head", "flag_running", _PLACE_STATE)
# A stride's means come from the network, so they need not be summed.
_JUDGE = Schedule("account_ends", "judge", "flag_last")
_MEANS = Schedule("means_head", "place_means")


class LearnedDynamics(SurrogateBackend):
    """The backend of a dynamics model, on the longest of its strides that fits an env step."""

    refuses = replacing_physics("substeps")
    differentiable = True

    def __init__(self, engine: Engine, model: Model, use: Use) -> None:
        about: DynamicsDescription = model.network.description
        require_same_vehicle(about, engine, model.name)
        self.span = _longest_span(about, engine, use)
        tell_of_earlier_physics(about, model.name)
        self._network = network = model.network.network(self.span)
        spec = InputSpec(about.varied, about.gusts, about.past)
        quantities = Quantities(engine.layout, self.span, spec, engine.vehicles[0].tree.symmetric)
        if (quantities.outputs, quantities.stride) != (about.quantities, network.stride):
            raise ValueError("this model was made for other quantities than these: train it again")

        self._centres = Centres(engine, quantities, network)
        kernels = DynamicsKernels(quantities, network, self._centres)
        attach_guard(engine, use.guarded)
        ahead = look_ahead.fields(self.span, quantities.parts, len(quantities.control_mirror))
        engine.attach(kernels, [*ahead, *kernels.fields()])
        known = {*quantities.outputs, *EXACT, "force"}
        if self.span > 1 and not about.forces_inside:
            known = known - _FORCES | {f"mean_{name}" for name in kernels.averaged}
        super().__init__(engine, known)
        look_ahead.bind(engine, self.span, quantities.parts)
        bind_layers(engine, quantities, network, self._centres)

        gather, finish = _single_sample(use) if self.span == 1 else _stride_sample(use)
        self._gather = Repeat(gather)
        self._finish = IfRunning(finish)
        self._whole = self._brief = Repeat(gather, finish)
        # A battery drains, and a crank sets the phase, at every sample.
        topology = engine.layout.topology
        if (
            self.span > 1
            and not (topology.battery or topology.cranks)
            and use.judged <= _KNOWN_WITH_POSE
        ):
            self._brief = _pose_only_sample(use)

        has_history = network.history is not None
        self.cost = HISTORY_COST if has_history else STRIDE_COST if self.span > 1 else SAMPLE_COST
        shape = (len(HALVES), engine.size if has_history else 0, WINDOW, network.stride.inputs)
        self._windows = np.zeros(shape, np.float32)  # the normalised inputs of the last calls

    def schedule(self, engine: Engine, samples: int) -> Stage | None:
        if self._network.history is not None:
            return None
        watched = samples == 1 or len(engine.rows) or len(engine.history)
        return self._whole if watched else self._brief

    def advance(self, engine: Engine, samples: int) -> None:
        """Fly with a sequence network, which Torch runs between the two halves of a sample."""
        for _ in range(samples):
            engine.set("flag", 0)
            engine.run(self._gather)
            calling = np.flatnonzero(engine.get("flag"))
            if len(calling):
                self._set_context(engine, calling)
            engine.run(self._finish)

    def _set_context(self, engine: Engine, envs: Indices) -> None:
        inputs = [engine.get(f"{half}_inputs", envs) for half in HALVES]
        latest = np.stack([self._centres.normalised(k, each) for k, each in enumerate(inputs)])
        latest = latest[:, :, None]
        begun = engine.clock[envs, None, None] > 0
        past = np.where(begun, self._windows[:, envs, 1:], latest)
        self._windows[:, envs] = np.concatenate([past, latest], axis=2)
        with torch.inference_mode():
            context = self._network.context(torch.from_numpy(self._windows[:, envs]))
        for half, values in zip(HALVES, context.numpy(), strict=True):
            engine.set(f"{half}_context", values, envs)

    def network_calls(self, dtype: torch.dtype) -> StrideCalls:
        """The same step on tensors, for gradients and for ONNX."""
        engine = self._engine
        return StrideCalls(engine, self._network, self._centres, _WHOLE_STATE, self._windows, dtype)

    def save(self) -> Singles:
        return self._windows.copy()

    def restore(self, saved: Singles, sources: Indices) -> None:
        if self._network.history is not None:
            self._windows[:] = saved[:, sources]


def _longest_span(about: DynamicsDescription, engine: Engine, use: Use) -> int:
    step = int(engine.get("step_samples")[0]) if engine.action == "wingbeat" else 1
    channels = engine.layout.channels
    needed = {channels[name].field.name if name in channels else name for name in use.needed}
    if needed & _FORCES and not about.forces_inside:
        step = 1
    fitting = [stride.span for stride in about.strides if step % stride.span == 0]
    if not fitting:
        raise ValueError(
            f'this model flies only "wingbeat" actions, in steps of {about.strides[0].span} '
            "samples: make one for any steps with flapenv train --task dynamics"
        )
    return max(fitting)


def _single_sample(use: Use) -> tuple[Schedule, Schedule]:
    """The stages before the network and from it on, where each sample is a call."""
    gather = Schedule(
        "flag_running", "keep_start", ISSUE, optional(use.gusts, "look_ahead_wind"), "gather"
    )
    finish = Schedule(_CALL, "tick", optional(use.gusts, "replay_wind"), _WHOLE_STATE, FINISH)
    return gather, finish


def _stride_sample(use: Use) -> tuple[Schedule, Schedule]:
    """The same for a longer stride, of which only the first sample calls the network."""
    gather = Schedule("flag_first", IfFlagged(_gather_stride(use)))
    finish = Schedule(
        IfFlagged(_CALL),
        ISSUE,
        "tick",
        optional(use.gusts, "replay_wind"),
        _WHOLE_STATE,
        AIM,
        _JUDGE,
        IfFlagged(_MEANS),
        STORE,
    )
    return gather, finish


def _pose_only_sample(use: Use) -> Repeat:
    """A stride that nothing watches: all but its last sample need only their pose and goal."""
    return Repeat(
        "flag_first",
        IfFlagged(_gather_stride(use), _CALL),
        "dequeue",
        "count_sample",
        optional(use.gusts, "replay_wind"),
        "goal",
        "pose_head",
        "place_pose",
        _JUDGE,
        IfFlagged("clocks", "state_head", _PLACE_STATE, "place_command", _MEANS),
        STORE,
    )


def _gather_stride(use: Use) -> Schedule:
    wind = optional(use.gusts, "look_ahead_wind")
    return Schedule("keep_start", "look_ahead_actions", wind, "gather")
