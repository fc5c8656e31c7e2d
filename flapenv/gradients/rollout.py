"""A batch of flights as a function that `torch.autograd` can differentiate."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flapenv import checks
from flapenv.engine.batch import MAX_SAMPLES, MAX_VEHICLES, Engine
from flapenv.engine.fields import BODY_FIELDS, INTEGRATED, Role
from flapenv.engine.parameters import tabulate
from flapenv.engine.stepper import LAUNCH, SENSE, integration
from flapenv.engine.stiffness import choose_substeps
from flapenv.engine.tape import SAMPLE, Plan, Tape
from flapenv.envs.core import samples_in_step
from flapenv.gradients.designs import DesignRows, Designs
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.numbers import can_vary, number, numbers, with_numbers
from flapenv.vehicles.vehicle import Vehicle

MAX_CHECKPOINTS = 10**7  # vehicles times steps: each takes a kilobyte or two
_CARRIED = (*(n for n in INTEGRATED if n != "set_point"), "command", "charge", "ground_effect")
_FIRST = ("link_up", *SENSE, *LAUNCH)


class Rollout:
    """Flies a vehicle on the envs' own equations. The keywords are those of an env.

    There is no task, so nothing ends a flight: not the `ground`, which gives only its effect on
    the air, nor an empty battery. Use `dtype=torch.float64` to compare with finite differences.
    """

    def __init__(
        self,
        vehicle: VehicleLike,
        *,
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
        self.vehicle, self.dtype = load_vehicle(vehicle), dtype
        options = {"sample_rate": sample_rate, "substeps": substeps, "threads": threads}
        self._engine = engine = Engine([self.vehicle], action=action, mount=mount, **options)  # type: ignore[arg-type]
        if ground is not None:
            engine.set("floor", checks.finite("ground", ground))
        self.action_names, self._substeps = engine.action_names, substeps or 1
        self.step_samples = samples_in_step(engine, control_rate, ())
        self.dt = self.step_samples * engine.sample_period  # s in a step
        # The outputs from which a flight goes on exactly, if they are given as its `start`.
        carried = (name for name in _CARRIED if engine.rows_of(name))
        self.state_names = (*carried, *(["stroke_phase"] * (engine.layout.form.pacer is None)))
        self._table = tabulate([self.vehicle], engine.sample_rate)
        varied = [*_CARRIED, "set_point", "phase", "action", "wind", *self._table]
        scripts = ("restart", *_FIRST, "begin", *SAMPLE)
        self._tape = Tape(engine, scripts, varied, dtype == torch.float64)

    def parameters(self, *names: str) -> dict[str, Tensor]:
        """The vehicle's values of these, or of all that can vary, as new tensors with gradients."""
        own = self.vehicle
        chosen = names or [name for name in numbers(own) if can_vary(own, name)]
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
        engine, inputs = self._engine, _tensor("actions", actions)
        if inputs.ndim != 3 or inputs.shape[2] != len(self.action_names):
            raise ValueError(
                f"actions must have the shape (vehicles, steps, {len(self.action_names)}), not "
                f"{tuple(inputs.shape)}: they are {', '.join(self.action_names)}"
            )
        count, steps = checks.whole("vehicles", len(inputs), 1, MAX_VEHICLES), inputs.shape[1]
        checks.whole("a flight's samples", steps * self.step_samples, 0, MAX_SAMPLES)
        checks.whole("vehicles times steps", count * steps, 0, MAX_CHECKPOINTS)
        names = [
            self._output(name) for name in ([outputs] if isinstance(outputs, str) else outputs)
        ]
        tape, inputs, given = self._tape, inputs.clamp(-1, 1), ["action"]
        values = self._start(self._design(count, parameters or {}), start or {})
        if wind is not None:
            winds = _tensor("wind", wind)
            if (
                winds.shape[-1:] != (3,)
                or not _spreads(winds.shape, (count, steps, 3))
                or not steps
            ):
                raise ValueError(
                    f"wind must broadcast to {count, steps, 3}, not {tuple(winds.shape)}"
                )
            winds = winds.expand(count, steps, 3)
            values[:, tape.rows(["wind"])] = winds[:, 0].to(self.dtype)
            inputs, given = torch.cat([inputs, winds], dim=2), [*given, "wind"]
        each = ("begin", *SAMPLE * self.step_samples)
        plan = tape.plan(_FIRST, each, tape.rows(given), tape.rows(names))
        flown = fly(tape, plan, values, inputs.to(self.dtype))
        parts = torch.split(flown, [len(engine.rows_of(name)) for name in names], dim=2)
        return {
            name: part.reshape(count, 1 + steps, *engine.shape_of(name))
            for name, part in zip(names, parts, strict=True)
        }

    def _output(self, name: str) -> str:
        layout = self._engine.layout
        known = [
            n
            for n, entry in (layout.places | layout.channels).items()
            if entry.field.role is Role.STATE
        ]
        return checks.one_of("output", name, dict.fromkeys([*known, *self.state_names]))

    def _design(self, count: int, parameters: Mapping[str, Any]) -> Tensor:
        """(vehicles, rows) with each vehicle's parameters in them."""
        engine, tape, own = self._engine, self._tape, self._tape.values()
        shapes = {name: number(self.vehicle, name).shape for name in parameters}
        flat = [
            _each(n, parameters[n], shapes[n], count).double().reshape(count, -1) for n in shapes
        ]
        numbers_ = torch.cat([torch.empty(count, 0), *flat], dim=1).detach().numpy()
        designs = Designs(self.vehicle, shapes, numbers_, engine.sample_rate)
        values = torch.from_numpy(own).repeat(count, 1)
        values[:, tape.rows(self._table)] = DesignRows.apply(designs, *flat).to(self.dtype)  # type: ignore[no-untyped-call]
        # Servos start as far from their commands as the nominal vehicle's settle under gravity.
        settled = tape.rows(["settled_angle"])
        values[:, settled] += torch.from_numpy(own[:, settled] - self._table["settled_angle"])
        substeps = own[0, tape.rows(["substeps"])].astype(int)
        if parameters:
            needed = choose_substeps(designs.vehicles, designs.table, engine.sample_rate, None)
            substeps = np.maximum(needed, self._substeps)[designs.kinds]
            values[:, tape.rows(["substeps"])] = torch.from_numpy(substeps[:, None]).to(self.dtype)
        engine.define(integrate=integration(int(substeps.max())))
        return values

    def _start(self, values: Tensor, start: Mapping[str, Any]) -> Tensor:
        engine, tape, count, rows = self._engine, self._tape, len(values), self._tape.rows
        plan = tape.plan(("restart",), (), [], range(tape.size))
        values = fly(tape, plan, values, values.new_empty(count, 0, 0))[:, 0].clone()
        channels = engine.layout.channels
        known = [*self.state_names, *(n for n, c in channels.items() if c.field.name in _CARRIED)]
        for name, value in start.items():
            shape = engine.shape_of(checks.one_of("start", name, dict.fromkeys(known)))
            given = _each(name, value, shape, count).reshape(count, -1).to(self.dtype)
            if name == "stroke_phase":
                values[:, rows(["phase"])] = values[:, rows(["beat"])] * (given / math.tau % 1)
            else:
                values[:, rows([name])] = given
        attitude = values[:, rows(["attitude"])]
        if not attitude.any(dim=1).all():
            raise ValueError("attitude must be a quaternion (w, x, y, z), and zero is none")
        values[:, rows(["attitude"])] = attitude / attitude.norm(dim=1, keepdim=True)
        values[:, rows(["set_point"])] = values[:, rows(["command"])]
        return values


def _tensor(name: str, value: Any) -> Tensor:
    try:
        found = value if isinstance(value, Tensor) else torch.tensor(np.array(value, float))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} must be one tensor or array of numbers") from None
    if not found.isfinite().all():
        raise ValueError(f"{name} must be finite")
    return found.cpu()


def _spreads(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(own in (1, size) for own, size in pairs)


def _each(name: str, value: Any, shape: tuple[int, ...], count: int) -> Tensor:
    """With a row for each vehicle."""
    given = _tensor(name, value)
    if tuple(given.shape) not in (shape, (1, *shape), (count, *shape)):
        raise ValueError(
            f"{name} must have the shape {shape}, or {(count, *shape)} with a row for each "
            f"vehicle, not {tuple(given.shape)}"
        )
    return given.expand(count, *shape)


class _Flight(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tape: Tape, plan: Plan, values: Tensor, inputs: Tensor) -> Tensor:
        flown, record = tape.forward(plan, values.detach().numpy(), inputs.detach().numpy())
        context.tape, context.record = tape, record
        return torch.from_numpy(flown)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = context.tape.backward(context.record, gradient.numpy())
        return None, None, *map(torch.from_numpy, found)


def fly(tape: Tape, plan: Plan, values: Tensor, inputs: Tensor) -> Tensor:
    """`Tape.forward` on tensors."""
    flown: Tensor = _Flight.apply(tape, plan, values, inputs)  # type: ignore[no-untyped-call]
    return flown
