"""The protocol by which other aerodynamics plug into an env or the force stand."""

from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from flapenv.vehicles.parts import Surface
from flapenv.vehicles.wing import Wing

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]

AERO_NAMES = ("blade-element", "vortex-lattice")


@dataclass(frozen=True)
class Loads:
    """Aerodynamic loads on a batch of n vehicles, in world axes. Wings go as in `Motion`."""

    wing_force: Floats  # (n, W, 3)
    wing_moment: Floats  # (n, W, 3), about each wing's hinge
    tail_force: Floats  # (n, 3), on all the surfaces together; body drag is the engine's own
    tail_moment: Floats  # (n, 3), about the body's centre of mass

    def __getitem__(self, rows: Any) -> "Loads":
        return Loads(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Motion:
    """Where each of W wings and S surfaces is and how it moves at one sample, in world axes.

    A two-winged vehicle's wings go left, then right. A right wing's axes are left-handed.
    """

    active: Mask  # (n,): the vehicles that have a new sample. Leave the others' state alone.
    dt: float  # seconds since the last sample
    wings: tuple[Wing, ...]
    # Each hinge's nominal distance from the plane of symmetry; inf if its wing has no mirror image.
    root_gaps: tuple[float, ...]
    surfaces: tuple[Surface, ...]
    density: Floats  # (n,)
    wind: Floats  # (n, 3)
    wing_axes: Floats  # (n, W, 3, 3). Rows: to the leading edge, to the tip, out of the top side.
    hinge_position: Floats  # (n, W, 3)
    hinge_velocity: Floats  # (n, W, 3)
    wing_angular_velocity: Floats  # (n, W, 3)
    surface_axes: Floats  # (n, S, 3, 3). Rows: to the leading edge, along the span, the normal.
    surface_position: Floats  # (n, S, 3), of each centre of pressure
    surface_velocity: Floats  # (n, S, 3)
    surface_angular_velocity: Floats  # (n, S, 3)
    body_axes: Floats  # (n, 3, 3). Rows: forward, left, up.
    body_position: Floats  # (n, 3)
    body_velocity: Floats  # (n, 3)
    body_angular_velocity: Floats  # (n, 3)
    blade_element: Loads  # the built-in model's answer, added mass included

    @property
    def wing(self) -> Wing:
        """The first wing's outline."""
        return self.wings[0]


@runtime_checkable
class LoadModel(Protocol):
    def reset(self, mask: Mask) -> None:
        """Forget the past of these vehicles. The mask's length is the size of the batch."""

    def __call__(self, motion: Motion) -> Loads:
        """Called once a sample, and once for row 0."""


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


def play(model: LoadModel, record: Motion, time: Floats) -> Loads:
    """One vehicle's loads over time, from a `Motion` whose first axis is time, not the batch."""
    from flapenv.aero.lattice.model import VortexLattice  # which is written against this module

    if isinstance(model, VortexLattice):
        return model.play(record, time)
    return step_through(model, record, time)


def step_through(model: LoadModel, record: Motion, time: Floats) -> Loads:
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


def resolve(
    aero: object, *, samples_per_beat: float | None = None, threads: int = 1
) -> LoadModel | None:
    """The plug-in that an `aero=` argument asks for, or None for the blade elements alone.

    An env calls this once a batch, with `samples_per_beat` (its sample rate over the nominal
    wingbeat frequency) and the number of threads that it may use. A vortex lattice, named or
    passed in, then comes back as a new one with the defaults for flight. Without
    `samples_per_beat` the defaults are the force stand's.
    """
    from flapenv.aero.lattice.model import VortexLattice  # which is written against this module

    if isinstance(aero, str) and aero in AERO_NAMES:
        if aero == "blade-element":
            return None
        aero = VortexLattice.guarded()
    if isinstance(aero, VortexLattice) and samples_per_beat is not None:
        return aero.for_flight(samples_per_beat, threads)
    if not isinstance(aero, LoadModel) or isinstance(aero, type):
        raise ValueError(
            f"unknown aero {aero!r}: choose from {', '.join(AERO_NAMES)}, or pass an object that "
            "has reset(mask) and can be called with a flapenv.Motion"
        )
    return aero
