"""A batch of flights as a function that `torch.autograd` can differentiate."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flapenv import checks
from flapenv.arrays import Indices, Reals
from flapenv.engine.batch import MAX_SAMPLES, MAX_VEHICLES, Engine
from flapenv.engine.fields import BODY_FIELDS, INTEGRATED, Role
from flapenv.engine.load_surrogate import SURROGATE_STATE
from flapenv.engine.parameters import tabulate
from flapenv.engine.schedule import LAUNCH, SENSE, Schedule, Stage
from flapenv.engine.stiffness import choose_substeps
from flapenv.engine.tape import CONSULT, Tape, taped_sample
from flapenv.envs.core import samples_in_step
from flapenv.gradients.calls import (
    Fields,
    HasNetworkCalls,
    NetworkCalls,
    OnTape,
    fly_tape,
    split_fields,
)
from flapenv.gradients.designs import Designs
from flapenv.learned.kinds import Model, open_model
from flapenv.learned.origins import shape_differences
from flapenv.learned.physics import Physics
from flapenv.learned.surrogate import EnvRequest, Use
from flapenv.tasks.signals import Unlimited
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.numbers import can_vary, find, number, numbers, with_numbers
from flapenv.vehicles.vehicle import Vehicle

MAX_CHECKPOINTS = 10**7  # vehicles times steps: each takes a kilobyte or two
_CARRIED = (*(n for n in INTEGRATED if n != "set_point"), "command", "charge", "ground_effect")
_ONLY_IN_PHYSICS = ("wake", "ground_effect")
_SENSE_START = Schedule("link_up", SENSE)
_LAUNCH = Schedule(_SENSE_START, LAUNCH)
_LAUNCH_AND_CONSULT = Schedule(_SENSE_START, CONSULT, "measure", "rates", LAUNCH)


class Rollout:
    """Flies a vehicle on the envs' own equations. The keywords are those of an env.

    There is no task, so nothing ends a flight: not the `ground`, which gives only its effect on
    the air, nor an empty battery. Use `dtype=torch.float64` to compare with finite differences.
    A `surrogate` is a load model or a dynamics model. The latter flies on past the edge of its
    range, so ask for the output `novelty`, which is over 1 there.
    """

    def __init__(
        self,
        vehicle: VehicleLike,
        *,
        surrogate: object = None,
        action: str = "wingbeat",
        mount: str = "free",
        sample_rate: float | None = None,
        control_rate: float | None = None,
        substeps: int | None = None,
        ground: float | None = None,
        threads: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}")
        self.vehicle = load_vehicle(vehicle)
        self.dtype = dtype
        self._engine = engine = Engine(
            [self.vehicle],
            action=action,
            mount=mount,
            sample_rate=sample_rate,
            substeps=substeps,
            threads=threads,
        )
        if ground is not None:
            engine.set("floor", checks.finite("ground", ground))
        self._least_substeps = substeps or 1
        self.action_names = engine.action_names
        self.step_samples = samples_in_step(engine, control_rate, ())
        self.dt = self.step_samples * engine.sample_period  # s in a step

        carried = [name for name in _CARRIED if math.prod(engine.shape_of(name))]
        launch = _LAUNCH
        self._load_surrogate = None
        self._calls: NetworkCalls | None = None
        model = None if surrogate is None else open_model("surrogate", surrogate)
        if model and not model.kind.load_surrogate:
            engine.set("step_samples", self.step_samples)
            self._calls = self._network_calls(model, {"substeps": substeps, "ground": ground})
            carried = [name for name in carried if name not in _ONLY_IN_PHYSICS]
            carried += [*self._calls.memory, *self._calls.window()]
        elif model:
            self._load_surrogate = model.part("load_surrogate")(model)
            self._load_surrogate.attach(engine)
            carried += SURROGATE_STATE
            launch = _LAUNCH_AND_CONSULT
        if engine.layout.topology.pacer is None:  # a crank's angle is its own phase
            carried.append("stroke_phase")
        # The outputs from which a flight goes on exactly, if they are given as its `start`.
        self.state_names = tuple(carried)

        self._table = tabulate([self.vehicle], engine.sample_rate)
        self._step = Schedule("begin", *[taped_sample(self._load_surrogate)] * self.step_samples)
        varied = [*_CARRIED, "set_point", "phase", "action", "wind", *self._table]
        if self._calls:
            self._step = Schedule("begin", self._calls.schedule)
            varied = [*self._calls.varied]
        schedule = Schedule("restart", launch, self._step)
        self._tape = Tape(engine, schedule, varied, dtype == torch.float64, self._load_surrogate)
        self._nominal = self._tape.values()

    def _network_calls(self, model: Model, given: dict[str, Any]) -> NetworkCalls:
        """Let a model that replaces the physics fly the engine."""
        if not model.part("backend").differentiable:
            raise ValueError(
                f"{model.name} is {model.kind.title}, and only a load model or a dynamics model "
                "can be differentiated"
            )
        physics = Physics(surrogate=model)
        physics.settings(EnvRequest(Unlimited, self._engine.mount, given=given))
        backend = physics.backend(self._engine, Use(guarded=False))
        assert isinstance(backend, HasNetworkCalls)
        return backend.network_calls(self.dtype)

    def parameters(self, *names: str) -> dict[str, Tensor]:
        """The vehicle's values of these, or of all that can vary, as new tensors with gradients."""
        own = self.vehicle
        chosen = names or [
            name for name in numbers(own) if can_vary(own, name) and not self._is_learned(name)
        ]
        return {name: torch.tensor(number(own, name), requires_grad=True) for name in chosen}

    def vehicle_with(self, parameters: Mapping[str, Any]) -> Vehicle:
        """The vehicle that one value of each of these parameters makes."""
        values = {name: _tensor(name, value).detach().numpy() for name, value in parameters.items()}
        return with_numbers(self.vehicle, values)

    def __call__(
        self,
        actions: Any,
        *,
        start: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        wind: Any = None,
        outputs: Iterable[str] = BODY_FIELDS,
    ) -> dict[str, Tensor]:
        """Each of `outputs` as (vehicles, 1 + steps, ...): at the start, and after each step.

        Each start and parameter is one value for all vehicles, or has a row for each.

        Args:
            actions: (vehicles, steps, actions), clipped to [-1, 1].
            start: Any of `state_names`, or their channels such as `flap_left`. The rest is as after
                a reset: level and still at the origin, at the end of the stroke. The outputs
                `state_names` of one flight continue it exactly.
            parameters: Numbers by their names in the vehicle file, such as `wing.span`.
            wind: In m/s and world axes, held through each step. It broadcasts to (vehicles, steps,
                3).
            outputs: Fields of `State`, channels of a recording, and means over the step such as
                `mean_force`.
        """
        tape = self._tape
        inputs = self._actions(actions)
        count, steps, _ = inputs.shape
        names = self._outputs([outputs] if isinstance(outputs, str) else outputs)
        start = dict(start or {})
        window = self._window(start, count)
        values = self._start(self._design(count, parameters or {}), start)
        given = ["action"]
        if wind is not None:
            winds = _winds(wind, (count, steps, 3))
            values[:, tape.columns(["wind"])] = winds[:, 0].to(self.dtype)
            inputs = torch.cat([inputs, winds], dim=2)
            given.append("wind")
        launch = _LAUNCH
        if self._load_surrogate is not None and "load_memory" not in start:
            values = self._with_starting_memory(values, self._load_surrogate.starting)
            launch = _LAUNCH_AND_CONSULT
        inputs = inputs.to(self.dtype)
        if self._calls:
            found = self._fly_network(self._calls, values, window, given, inputs, names)
        else:
            plan = tape.plan(
                launch, self._step, inputs=tape.columns(given), outputs=tape.columns(names)
            )
            found = split_fields(tape, fly_tape(tape, plan, values, inputs), names)
        shapes = {name: self._engine.shape_of(name) for name in names}
        shapes |= {name: (each.shape[1],) for name, each in window.items()}
        return {name: found[name].reshape(count, 1 + steps, *shapes[name]) for name in names}

    def _window(self, start: dict[str, Any], count: int) -> Fields:
        """Take out of `start` what a dynamics model remembers outside the engine."""
        window = self._calls.window() if self._calls else {}
        return {
            name: _for_each(name, start.pop(name, usual), usual.shape[1:], count).to(self.dtype)
            for name, usual in window.items()
        }

    def _fly_network(
        self,
        calls: NetworkCalls,
        values: Tensor,
        window: Fields,
        given: list[str],
        inputs: Tensor,
        names: list[str],
    ) -> Fields:
        """Step by step, since Torch runs the network. `inputs` has the `given` fields of each."""
        tape = self._tape
        wanted = dict.fromkeys([*self.state_names, "phase", "position_carry", *names])
        fields = [name for name in wanted if name not in window]
        state = [name for name in fields if name in (*self.state_names, "phase", "position_carry")]
        run = OnTape(tape, values.detach())
        rows = [
            split_fields(tape, self._run(_LAUNCH, values, tape.columns(fields)), fields) | window
        ]
        for step in inputs.unbind(1):
            before = {name: rows[-1][name] for name in (*state, *window)}
            rows.append(calls.step(run, before | split_fields(tape, step, given), fields, "begin"))
        return {name: torch.stack([row[name] for row in rows], 1) for name in names}

    def _actions(self, actions: Any) -> Tensor:
        given = _tensor("actions", actions)
        if given.ndim != 3 or given.shape[2] != len(self.action_names):
            raise ValueError(
                f"actions must have the shape (vehicles, steps, {len(self.action_names)}), not "
                f"{tuple(given.shape)}: they are {', '.join(self.action_names)}"
            )
        count, steps, _ = given.shape
        checks.whole("vehicles", count, 1, MAX_VEHICLES)
        checks.whole("a flight's samples", steps * self.step_samples, 0, MAX_SAMPLES)
        checks.whole("vehicles times steps", count * steps, 0, MAX_CHECKPOINTS)
        return given.clamp(-1, 1)

    def _outputs(self, names: Iterable[str]) -> list[str]:
        entries = self._engine.layout.places | self._engine.layout.channels
        states = [name for name, entry in entries.items() if entry.field.role is Role.STATE]
        known = dict.fromkeys([*states, *self.state_names])
        return [checks.one_of("output", name, known) for name in names]

    def _is_learned(self, name: str) -> bool:
        """Whether the surrogate holds only for the vehicle's own value of this parameter."""
        if self._load_surrogate is None:
            return self._calls is not None
        parameter = find(self.vehicle, name)
        for step in 1e-7 * (np.abs(parameter.value).max() or 0.01) * np.array([1, -1]):
            with contextlib.suppress(ValueError):  # it stands at a limit on this side
                moved = with_numbers(self.vehicle, {name: parameter.value + step})
                return bool(shape_differences(self.vehicle, moved))
        return False

    def _design(self, count: int, parameters: Mapping[str, Any]) -> Tensor:
        """(vehicles, values) with each vehicle's parameters in them."""
        engine, tape = self._engine, self._tape
        given = {}
        for name, value in parameters.items():
            if self._calls:
                raise ValueError(
                    f"a dynamics model has learned the whole vehicle, so it cannot follow {name}: "
                    "use a load model, or leave out surrogate="
                )
            if self._is_learned(name):
                raise ValueError(
                    f"the load model learned the loads of one shape, so it cannot follow {name}: "
                    "vary masses, drives and the stroke, or leave out surrogate="
                )
            each = _for_each(name, value, number(self.vehicle, name).shape, count)
            given[name] = each.double().reshape(count, -1)
        designs = Designs(self.vehicle, given, count, engine.sample_rate)
        nominal = self._nominal
        values = torch.from_numpy(nominal).repeat(count, 1)
        values[:, tape.columns(self._table)] = designs.fields().to(self.dtype)
        # Servos start as far from their commands as the nominal vehicle's settle under gravity.
        settled = tape.columns(["settled_angle"])
        values[:, settled] += torch.from_numpy(nominal[:, settled] - self._table["settled_angle"])
        substeps = nominal[0, tape.columns(["substeps"])].astype(int)
        if parameters:
            needed = choose_substeps(designs.vehicles, designs.table, engine.sample_rate, None)
            substeps = np.maximum(needed, self._least_substeps)[designs.of_vehicle]
            values[:, tape.columns(["substeps"])] = torch.tensor(substeps[:, None]).to(self.dtype)
        engine.set_substeps(substeps.max())
        return values

    def _start(self, values: Tensor, start: Mapping[str, Any]) -> Tensor:
        """The values after a reset, with the user's `start` written over them."""
        engine, columns, count = self._engine, self._tape.columns, len(values)
        values = self._run("restart", values, np.arange(self._tape.size)).clone()
        channels = engine.layout.channels
        known = [*self.state_names, *(n for n, c in channels.items() if c.field.name in _CARRIED)]
        for name, value in start.items():
            shape = engine.shape_of(checks.one_of("start", name, dict.fromkeys(known)))
            given = _for_each(name, value, shape, count).reshape(count, -1).to(self.dtype)
            if name == "stroke_phase":
                turns = given / math.tau % 1
                values[:, columns(["phase"])] = values[:, columns(["beat"])] * turns
            else:
                values[:, columns([name])] = given
        attitude = values[:, columns(["attitude"])]
        if not attitude.any(dim=1).all():
            raise ValueError("attitude must be a quaternion (w, x, y, z), and zero is none")
        values[:, columns(["attitude"])] = attitude / attitude.norm(dim=1, keepdim=True)
        values[:, columns(["set_point"])] = values[:, columns(["command"])]
        return values

    def _with_starting_memory(self, values: Tensor, starting: Reals) -> Tensor:
        """As in an env, the load model's memory starts from its first inputs."""
        columns = self._tape.columns
        gather = Schedule(_SENSE_START, "gather_inputs")
        inputs = self._run(gather, values, columns(["load_inputs"]))
        memory = inputs.reshape(len(inputs), 2, -1) @ torch.tensor(starting, dtype=self.dtype)
        values = values.clone()
        values[:, columns(["load_memory"])] = memory.flatten(1)
        return values

    def _run(self, stage: Stage, values: Tensor, outputs: Indices) -> Tensor:
        """(vehicles, outputs) after a stage that is no flight."""
        plan = self._tape.plan(stage, outputs=outputs)
        return fly_tape(self._tape, plan, values, values.new_empty(len(values), 0, 0))[:, 0]


def _tensor(name: str, value: Any) -> Tensor:
    try:
        found = value if isinstance(value, Tensor) else torch.tensor(np.array(value, float))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} must be one tensor or array of numbers") from None
    if not found.isfinite().all():
        raise ValueError(f"{name} must be finite")
    return found.cpu()


def _winds(wind: Any, shape: tuple[int, int, int]) -> Tensor:
    given = _tensor("wind", wind)
    sizes = zip(reversed(given.shape), reversed(shape), strict=False)
    broadcasts = given.ndim <= len(shape) and all(own in (1, size) for own, size in sizes)
    if given.shape[-1:] != (3,) or not broadcasts or 0 in shape:
        raise ValueError(f"wind must broadcast to {shape}, not {tuple(given.shape)}")
    return given.expand(shape)


def _for_each(name: str, value: Any, shape: tuple[int, ...], count: int) -> Tensor:
    """A user's value, with a row for each vehicle."""
    given = _tensor(name, value)
    if tuple(given.shape) not in (shape, (1, *shape), (count, *shape)):
        raise ValueError(
            f"{name} must have the shape {shape}, or {(count, *shape)} with a row for each "
            f"vehicle, not {tuple(given.shape)}"
        )
    return given.expand(count, *shape)
