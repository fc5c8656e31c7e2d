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
from flapenv.vehicles.tree import Tree, mirror_halves
from flapenv.vehicles.vehicle import Vehicle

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
    motion: str  # "longitudinal" or "lateral"; "coupled" if the vehicle is not symmetric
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

    Of the strokes that hold it, mirrored if the vehicle is, this is the nearest to the nominal
    one. The frequency changes only if nothing else will do.
    Raises `CannotFly`, with the reason, if none does.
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
    tree, torques = vehicle.tree, dict[str, float]()
    for k, peak in zip(
        tree.form.drives, np.abs(readings["torque"]).max(axis=0).tolist(), strict=True
    ):
        name = _short(tree, tree.form.joints[k].name)
        torques[name] = max(torques.get(name, 0.0), peak)
    if not np.abs(residuals).max() < TOLERANCE:
        raise CannotFly(_explain(beat.vehicle, speed, action, residuals, readings["torque"]))
    values = {
        _short(tree, name): value for name, (value, _) in tree.stroke_settings(action).items()
    }
    return Trim(
        vehicle=beat.vehicle,
        speed=speed,
        action=action.astype(np.float32),
        stroke={"frequency": float(1 / beat.period(action)), **values},
        body_pitch=-float(orbit[:, 7].mean()),
        aerodynamic_power=float(readings["aerodynamic_power"].mean()),
        servo_power=float(readings["servo_power"].mean()),
        peak_torque=torques,
        residual=float(np.abs(residuals).max()),
        modes=_modes(beat, state, action),
        orbit=orbit,
    )


def _short(tree: Tree, name: str) -> str:
    """Without its side, where both sides do the same."""
    return name.removesuffix("_left").removesuffix("_right") if tree.symmetric else name


def _basis(beat: BeatMap, body: list[int], sign: int) -> Floats:
    """Rows that span the mirrored (`sign` = 1), the opposed (-1) or all (0) motions, to scale."""
    hidden = mirror_halves(beat.mirror_hidden(), sign) if sign else np.eye(beat.size - BODY)
    rows = np.vstack([np.eye(beat.size)[body], np.pad(hidden, ((0, 0), (BODY, 0)))])
    return np.asarray(rows * beat.scale)


class _Search:
    """The unknowns are the state at the end of the stroke, scaled, and the controls."""

    def __init__(self, beat: BeatMap) -> None:
        tree = beat.vehicle.tree
        if tree.symmetric:
            self._basis, self._drifting = _basis(beat, LONGITUDINAL, 1), [0, 2]
            self._controls = mirror_halves(tree.form.mirror_actions("wingbeat"), 1)
        else:
            self._basis, self._drifting = _basis(beat, LONGITUDINAL + LATERAL, 0), [0, 2, 1, 8]
            self._controls = np.eye(len(tree.form.action_names("wingbeat")))
        self._beat, self._project, self._count = beat, np.linalg.pinv(self._basis), len(self._basis)

    def guess(self, speed: float) -> Floats:
        state = self._beat.rest.copy()
        state[VELOCITY][0] = speed
        return np.append(state @ self._project, np.zeros(len(self._controls)))

    def unpack(self, unknowns: Floats) -> tuple[Floats, Floats]:
        return unknowns[:, : self._count] @ self._basis, unknowns[:, self._count :] @ self._controls

    def _residuals(self, unknowns: Floats, speed: float) -> Floats:
        states, actions = self.unpack(unknowns)
        ends = self._beat(states, actions)
        ends[:, 0] -= speed * self._beat.period(actions)
        # Weighted so that a vehicle that cannot fly shows a missing force, not a steady descent.
        drift = 10 * ends[:, self._drifting] / self._beat.scale[self._drifting]
        closing = np.hstack([(ends - states) @ self._project, drift])
        closing[:, 2] *= 10
        return np.asarray(np.nan_to_num(closing, nan=1e3).clip(-1e3, 1e3))

    def solve(self, start: Floats, speed: float, fixed_frequency: bool) -> tuple[Floats, Floats]:
        size = len(start)
        free = np.arange(size) != (self._count if fixed_frequency else -1)
        leaning = PREFERENCE * np.eye(size)[self._count :]
        reach = np.append(np.full(self._count, np.inf), np.ones(len(self._controls)))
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
        return full(found.x), found.fun[: -len(self._controls)]


def _modes(beat: BeatMap, state: Floats, action: Floats) -> tuple[Mode, ...]:
    modes, motions = [], [("longitudinal", LONGITUDINAL, 1), ("lateral", LATERAL, -1)]
    if not beat.vehicle.tree.symmetric:
        motions = [("coupled", LONGITUDINAL + LATERAL, 0)]
    for motion, body, sign in motions:
        basis = _basis(beat, body, sign)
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
    vehicle: Vehicle, speed: float, action: Floats, residuals: Floats, torques: Floats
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
    tree = vehicle.tree
    actions = zip(tree.form.action_names("wingbeat"), action, strict=True)
    if spent := {_short(tree, name): None for name, value in actions if abs(value) > 0.99}:
        reasons += f", with {', '.join(spent)} at the end of stroke.authority"
    peaks = zip(
        tree.form.action_names("angles"), tree.driven, np.abs(torques).max(axis=0), strict=True
    )
    for name in {
        _short(tree, name): None
        for name, hinge, peak in peaks
        if hinge.joint.servo and peak >= 0.999 * hinge.joint.servo.max_torque
    }:
        reasons += f"; the {name} servo is at its max_torque"
    goal = f"fly level at {speed:g} m/s" if speed else "hover"
    return f"{vehicle.name} cannot {goal}: with the best stroke found, {reasons}"
