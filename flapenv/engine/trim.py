"""Level periodic flight, found by shooting, and the Floquet modes about it."""

import copy
import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from flapenv import checks
from flapenv.engine.beatmap import BODY, ROTATION, VELOCITY, BeatMap, Floats
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import STROKE_PARAMETERS, Vehicle

CONTROLS = ("frequency", *STROKE_PARAMETERS)
LONGITUDINAL = [3, 5, 7, 10]  # forward and vertical velocity, pitch and its rate
LATERAL = [4, 6, 9, 11]  # side velocity, roll, and the rates of roll and yaw
NUDGE = 0.02  # of a state's scale or an action's reach: well above float32's rounding
TOLERANCE = 2e-3  # on unbalanced force, in weights, and likewise on the other states
PREFERENCE = 3e-3  # how lightly the search leans to the nominal stroke, among strokes that trim
MAX_PITCH = math.radians(75)
FAINTEST_MODE = 1e-3  # a smaller multiplier is lost in rounding


class CannotFly(ValueError):
    """No stroke within the vehicle's authority holds level flight at this speed."""


@dataclass(frozen=True)
class Mode:
    motion: str  # "longitudinal" or "lateral"
    multiplier: complex  # over one wingbeat
    eigenvalue: complex  # 1/s. An oscillation stands for its conjugate too.

    @property
    def kind(self) -> str:
        if self.eigenvalue.imag:
            return "unstable oscillation" if self.eigenvalue.real > 0 else "damped oscillation"
        return "divergence" if self.eigenvalue.real > 0 else "decay"


@dataclass(frozen=True)
class Trim:
    vehicle: Vehicle
    speed: float
    action: NDArray[np.float32]  # the "wingbeat" action that flies it
    stroke: dict[str, float]  # the same, in hertz and radians
    body_pitch: float  # mean, nose up
    aerodynamic_power: float  # mean, W
    servo_power: float
    peak_torque: dict[str, float]  # N m
    residual: float  # how far the orbit is from closing; a force is in weights
    modes: tuple[Mode, ...]  # of the body, least stable first; position and heading are neutral
    orbit: Floats  # (48, states) from the end of the stroke on, as `BeatMap` lays them out

    @property
    def stable(self) -> bool:
        return all(mode.eigenvalue.real < 0 for mode in self.modes)


def trim(vehicle: VehicleLike, speed: float | None = None) -> Trim:
    """Straight, level flight at `speed`, by default the vehicle's own. Zero is hover.

    Of the mirrored strokes that hold it, this is the nearest to the nominal one. The frequency
    changes only if nothing else will do. Raises `CannotFly`, with the reason, if none does.
    """
    design = load_vehicle(vehicle)
    speed = design.stroke.speed if speed is None else checks.non_negative("speed", speed)
    return copy.deepcopy(_trim(design, speed))


@functools.lru_cache(maxsize=32)
def _trim(vehicle: Vehicle, speed: float) -> Trim:
    beat, nominal = BeatMap(vehicle), vehicle.stroke.speed
    if speed > 10 * beat.vehicle.tip_speed:
        raise CannotFly(f"{speed:g} m/s is over ten times the speed of the wing's tip")
    search = _Search(beat)
    for fixed in (True, False):
        unknowns = search.guess(nominal)
        for part in np.linspace(nominal, speed, 1 if speed == nominal else 5):
            unknowns, residuals = search.solve(unknowns, part, fixed)
        if np.abs(residuals).max() < TOLERANCE:
            break
    (state,), (action,) = search.unpack(unknowns[None])
    orbit, readings = beat.follow(state, action)
    torques = dict(zip(("flap", "twist"), np.abs(readings["torque"]).max(axis=(0, 1)), strict=True))
    if not np.abs(residuals).max() < TOLERANCE:
        raise CannotFly(_explain(beat.vehicle, speed, action, residuals, torques))
    stroke = beat.vehicle.stroke
    values = {
        name: getattr(stroke, name) + getattr(stroke.authority, name) * value
        for name, value in zip(STROKE_PARAMETERS, action[1:].tolist(), strict=False)
    }
    return Trim(
        vehicle=beat.vehicle,
        speed=speed,
        action=action.astype(np.float32),
        stroke={"frequency": float(1 / beat.period(action)), **values},
        body_pitch=-float(orbit[:, 7].mean()),
        aerodynamic_power=float(readings["aerodynamic"].mean()),
        servo_power=float(readings["servo"].mean()),
        peak_torque={name: float(torque) for name, torque in torques.items()},
        residual=float(np.abs(residuals).max()),
        modes=_modes(beat, state, action),
        orbit=orbit,
    )


def _basis(beat: BeatMap, body: list[int], right: float) -> Floats:
    """Rows that span the mirrored (`right` = 1) or the opposed (-1) motions, each of unit scale."""
    wing = np.eye(beat.wing_size)
    wings = np.hstack([np.zeros((beat.wing_size, BODY)), wing, right * wing])
    return np.asarray(np.vstack([np.eye(beat.size)[body], wings]) * beat.scale)


class _Search:
    """The unknowns are the mirrored state at the end of the stroke, scaled, and six controls."""

    def __init__(self, beat: BeatMap) -> None:
        self._beat, self._basis = beat, _basis(beat, LONGITUDINAL, 1)
        self._project = np.linalg.pinv(self._basis)
        self._count = len(self._basis)

    def guess(self, speed: float) -> Floats:
        stroke, state = self._beat.vehicle.stroke, np.zeros(self._beat.size)
        state[VELOCITY][0] = speed
        state[BODY :: self._beat.wing_size] = stroke.bias + stroke.amplitude
        return np.append(state @ self._project, np.zeros(len(CONTROLS)))

    def unpack(self, unknowns: Floats) -> tuple[Floats, Floats]:
        controls = unknowns[:, self._count :]
        return unknowns[:, : self._count] @ self._basis, np.hstack([controls, controls[:, 1:]])

    def _residuals(self, unknowns: Floats, speed: float) -> Floats:
        states, actions = self.unpack(unknowns)
        ends = self._beat(states, actions)
        ends[:, 0] -= speed * self._beat.period(actions)
        # Weighted so that a vehicle that cannot fly shows a missing force, not a steady descent.
        drift = 10 * ends[:, [0, 2]] / self._beat.scale[0]
        closing = np.hstack([(ends - states) @ self._project, drift])
        closing[:, 2] *= 10
        return np.asarray(np.nan_to_num(closing, nan=1e3).clip(-1e3, 1e3))

    def solve(self, start: Floats, speed: float, fixed_frequency: bool) -> tuple[Floats, Floats]:
        size = len(start)
        free = np.arange(size) != (self._count if fixed_frequency else -1)
        leaning = PREFERENCE * np.eye(size)[self._count :]
        reach = np.append(np.full(self._count, np.inf), np.ones(len(CONTROLS)))
        reach[2] = MAX_PITCH / self._beat.scale[ROTATION][1]

        def full(chosen: Floats) -> Floats:
            unknowns = start.copy()
            unknowns[free] = chosen
            return unknowns

        def residuals(chosen: Floats) -> Floats:
            return np.append(self._residuals(full(chosen)[None], speed), leaning @ full(chosen))

        def jacobian(chosen: Floats) -> Floats:
            nudges = NUDGE * np.vstack([np.eye(size), -np.eye(size)])
            up, down = np.split(self._residuals(full(chosen) + nudges, speed), 2)
            return np.vstack([(up - down).T / (2 * NUDGE), leaning])[:, free]

        bounds = (-reach[free], reach[free])
        found = least_squares(residuals, start[free], jacobian, bounds, x_scale="jac", max_nfev=60)
        return full(found.x), found.fun[: -len(CONTROLS)]


def _modes(beat: BeatMap, state: Floats, action: Floats) -> tuple[Mode, ...]:
    modes = []
    for motion, body, right in (("longitudinal", LONGITUDINAL, 1), ("lateral", LATERAL, -1)):
        basis = _basis(beat, body, right)
        ends = beat(state + NUDGE * np.vstack([basis, -basis]), action[None])
        # Side velocity is taken across the new heading, which removes the heading's neutral mode.
        ends[:, 4] = ends[:, 4] * np.cos(ends[:, 8]) - ends[:, 3] * np.sin(ends[:, 8])
        up, down = np.split(ends @ np.linalg.pinv(basis), 2)
        multipliers = np.linalg.eigvals((up - down) / (2 * NUDGE)).astype(complex)
        for multiplier in sorted(multipliers.tolist(), key=abs)[-len(body) :]:
            if multiplier.imag >= 0 and abs(multiplier) > FAINTEST_MODE:
                modes.append(
                    Mode(motion, multiplier, complex(np.log(multiplier) / beat.period(action)))
                )
    return tuple(
        sorted(modes, key=lambda mode: (mode.motion != "longitudinal", -abs(mode.multiplier)))
    )


def _explain(
    vehicle: Vehicle, speed: float, action: Floats, residuals: Floats, torques: dict[str, float]
) -> str:
    faults = []
    for residual, low, high in zip(
        residuals[:2], ("thrust", "lift"), ("drag", "weight"), strict=True
    ):
        if abs(residual) > TOLERANCE:
            word = "falls short of" if residual < 0 else "exceeds"
            faults.append(f"{low} {word} {high} by {abs(residual):.1%} of the weight")
    if abs(residuals[3]) > TOLERANCE:
        faults.append(f"a nose-{'down' if residuals[3] > 0 else 'up'} moment remains")
    reasons = ", ".join(faults) or "no periodic motion was found"
    if spent := [name for name, value in zip(CONTROLS, action, strict=False) if abs(value) > 0.99]:
        reasons += f", with {', '.join(spent)} at the end of stroke.authority"
    for joint, torque in torques.items():
        if torque >= 0.999 * getattr(vehicle.servo, joint).max_torque:
            reasons += f"; the {joint} servo is at its max_torque"
    goal = f"fly level at {speed:g} m/s" if speed else "hover"
    return f"{vehicle.name} cannot {goal}: with the best stroke found, {reasons}"
