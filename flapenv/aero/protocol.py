"""The protocol by which other aerodynamics plug into an env or the force stand."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from flapenv.arrays import Mask, Reals
from flapenv.vehicles.parts import Surface
from flapenv.vehicles.tables import Air
from flapenv.vehicles.wing import Wing

# CPU seconds for a wingbeat of a plug-in that declares no cost: those of the vortex lattice.
UNDECLARED_COST = 0.03


@dataclass(frozen=True)
class Loads:
    """Aerodynamic loads on a batch of n vehicles, in world axes. Wings go as in `Motion`.

    Attributes:
        wing_force: (n, W, 3) in N.
        wing_moment: (n, W, 3) in N m, about each wing's hinge.
        tail_force: (n, 3) in N, on all the surfaces together. Body drag is the engine's own.
        tail_moment: (n, 3) in N m, about `Motion.body_position`.
    """

    wing_force: Reals
    wing_moment: Reals
    tail_force: Reals
    tail_moment: Reals

    def __getitem__(self, rows: Any) -> "Loads":
        return Loads(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Motion:
    """Where each of W wings and S surfaces is and how it moves at one sample, in world axes.

    A two-winged vehicle's wings go left, then right. A right wing's axes are left-handed.

    Attributes:
        active: (n,), the vehicles that have a new sample. Leave the others' state alone.
        dt: Seconds since the last sample.
        wings: Each wing's outline.
        root_gaps: Each hinge's nominal distance in m from the plane of symmetry, or inf if its wing
            has no mirror image.
        surfaces: Each tail surface's description.
        density: (n,) in kg/m³.
        wind: (n, 3) in m/s.
        wing_axes: (n, W, 3, 3). Its rows point to the leading edge, to the tip and out of the top.
        hinge_position: (n, W, 3) in m.
        hinge_velocity: (n, W, 3) in m/s.
        wing_angular_velocity: (n, W, 3) in rad/s.
        surface_axes: (n, S, 3, 3). Its rows are to the leading edge, the span and the normal.
        surface_position: (n, S, 3) in m, of each centre of pressure.
        surface_velocity: (n, S, 3) in m/s.
        surface_angular_velocity: (n, S, 3) in rad/s.
        body_axes: (n, 3, 3). Its rows point forward, left and up.
        body_position: (n, 3) in m, of the body's origin, which need not be its centre of mass.
        body_velocity: (n, 3) in m/s.
        body_angular_velocity: (n, 3) in rad/s.
        blade_element: The built-in model's answer, added mass included.
        kinematic_viscosity: In m²/s, one number or (n,).
        floor: The height of the ground in m, or -inf if there is none.
        wing_roots: A number for each wing. The panels of one flexing wing share theirs.
        missed_mean: In flight, the blade elements' true mean since the last call, less the mean of
            their two answers. It is large where a wing strikes its stop between the two.
    """

    active: Mask
    dt: float
    wings: tuple[Wing, ...]
    root_gaps: tuple[float, ...]
    surfaces: tuple[Surface, ...]
    density: Reals
    wind: Reals
    wing_axes: Reals
    hinge_position: Reals
    hinge_velocity: Reals
    wing_angular_velocity: Reals
    surface_axes: Reals
    surface_position: Reals
    surface_velocity: Reals
    surface_angular_velocity: Reals
    body_axes: Reals
    body_position: Reals
    body_velocity: Reals
    body_angular_velocity: Reals
    blade_element: Loads
    kinematic_viscosity: Reals | float = Air().kinematic_viscosity
    floor: float = -math.inf
    wing_roots: tuple[int, ...] = ()
    missed_mean: Loads | None = None

    @property
    def wing(self) -> Wing:
        """The first wing's outline."""
        return self.wings[0]


@runtime_checkable
class LoadModel(Protocol):
    """What `aero=` takes: any object with these two methods, in an env or on the force stand.

    Loads that are not finite end that vehicle's episode as `diverged`. A plug-in may also have:

    - `cost`, the CPU seconds that one vehicle's wingbeat takes. Exploring, trimming and evaluating
      size their work by it. Without it, a plug-in is taken to cost as much as the vortex lattice.
    - `info()`, which adds `{name: one number for each env}` to each step's `info`.
    - `select(envs)`, which makes vehicle n what vehicle `envs[n]` is, so that a snapshot of one env
      can fill a batch.
    - `play(record, time)`, which gives the force stand the loads of a whole record at once. The
      record is a `Motion` whose first axis is time.
    - `for_flight(samples_per_beat, threads, vehicles)`, which returns the plug-in that an env is to
      fly in its place.
    - `calls_per_sample`, to be called at so many even intervals in each sample of a flight.
    - `refuse_hover()`, which raises an error if it is not valid in still air.
    - `config`, a string from which `aero=` makes it again, to be stored with a recording.
    """

    def reset(self, mask: Mask) -> None:
        """Forget the past of these vehicles. The mask's length is the size of the batch."""

    def __call__(self, motion: Motion) -> Loads:
        """Called once a sample, and once for row 0."""


def cost(model: LoadModel) -> float:
    """The CPU seconds that this plug-in takes for one vehicle's wingbeat, roughly."""
    return float(getattr(model, "cost", UNDECLARED_COST))


def query(model: LoadModel, motion: Motion) -> Loads:
    """Call a plug-in, and refuse an answer of the wrong shape, which would broadcast silently."""
    loads = model(motion)
    for field in fields(Loads):
        wanted = getattr(motion.blade_element, field.name).shape
        found = np.shape(np.asarray(getattr(loads, field.name, None)))
        if found != wanted:
            raise ValueError(
                f"{type(model).__name__} must return flapenv.Loads whose {field.name} has shape "
                f"{wanted}, not {found}"
            )
    return loads


def play(model: LoadModel, record: Motion, time: Reals) -> Loads:
    """One vehicle's loads over time, from a `Motion` whose first axis is time, not the batch."""
    if hasattr(model, "play"):
        loads: Loads = model.play(record, time)
        return loads
    return step_through(model, record, time)


def step_through(model: LoadModel, record: Motion, time: Reals) -> Loads:
    """Give a plug-in each sample of a record in turn, as a batch of one."""
    series = {name: v for name, v in vars(record).items() if isinstance(v, np.ndarray | Loads)}
    answers = {name: np.empty(v.shape) for name, v in vars(record.blade_element).items()}
    model.reset(np.ones(1, bool))
    for t, dt in enumerate(np.diff(time, prepend=2 * time[0] - time[1])):
        now: dict[str, Any] = {name: values[t : t + 1] for name, values in series.items()}
        loads = query(model, replace(record, dt=dt, **now))
        for name, answer in answers.items():
            answer[t] = getattr(loads, name)[0]
    return Loads(**answers)
