"""A hovering vehicle's stability derivatives by forced oscillation: docs/hummingbird-flow.md.

    python benchmarks/flow_derivatives.py OUT [--models DIR ...]

The wings beat as in the blade elements' trim, while the body is moved to and fro along or about one
axis. No flight is like that, so it asks a load model what its data showed only indirectly. The
solver takes about 5 minutes of CPU, and its answers are kept in OUT.
"""

import argparse
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from flow_changes import table
from policies import kept
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

import flapenv
from flapenv.aero.records import posed_record, resample
from flapenv.kinds.loads.examples import to_body
from flapenv.kinds.loads.recordings import LoadedFlight
from flapenv.kinds.loads.replay import Replayer
from flapenv.learned.kinds import open_model
from flapenv.truth import truth_of

PERIOD_BEATS, CYCLES, FIRST_BEATS = 6, 2, 1
SPEED, SPIN = 0.02, 0.017  # amplitudes, over the tip's speed and the beat's angular frequency
# Of the six motions and the six loads, those that each derivative joins; and its unit's size.
DERIVATIVES = {
    "Pitching moment by forward speed, mN m per m/s": (0, 4, 1e-3),
    "Rolling moment by sideways speed, mN m per m/s": (1, 3, 1e-3),
    "Lift by climbing speed, mN per m/s": (2, 2, 1e-3),
    "Rolling moment by roll rate, µN m per rad/s": (3, 3, 1e-6),
    "Pitching moment by pitch rate, µN m per rad/s": (4, 4, 1e-6),
    "Yawing moment by yaw rate, µN m per rad/s": (5, 5, 1e-6),
}


class Oscillation:
    """The trimmed stroke on a body that makes one of the six motions."""

    def __init__(self, flight, period, motion):
        self.vehicle = vehicle = flight.vehicle
        self.period = period
        beat = 1 / flight.stroke["frequency"]
        beats = FIRST_BEATS + CYCLES * PERIOD_BEATS
        self.time = np.arange(round(beats * beat / period)) * period
        self.cycle = (self.time / beat - FIRST_BEATS) // PERIOD_BEATS
        frequency = math.tau / (PERIOD_BEATS * beat)
        self.phase = frequency * self.time
        self.size = SPEED * vehicle.tip_speed if motion < 3 else SPIN * math.tau / beat
        axis = self.size * np.eye(6)[motion]
        self.place = np.outer(np.sin(self.phase) / frequency, axis)
        self.rate = np.outer(np.cos(self.phase), axis)
        self.attitude = Rotation.from_rotvec(self.place[:, 3:])
        self.acceleration = -(frequency**2) * self.place
        angles = flight.series["angle"]
        knots = np.linspace(0, beat, len(angles) + 1)
        self.stroke = CubicSpline(knots, np.vstack([angles, angles[:1]]), bc_type="periodic")

    def in_solver(self, aero):
        """(rows, 6), the wings' force and moment on the whole vehicle, in body axes."""
        axes, position = self.attitude.as_matrix().mT, self.place[:, :3]
        poses = posed_record(
            self.vehicle, position, axes, self.stroke(self.time), 0 * position, -math.inf
        )
        record = resample(poses, self.time, self.time)
        upwards = np.broadcast_to([0.0, 0, 1], record.hinge_position.shape)  # it places the wake
        record = replace(record, blade_element=replace(record.blade_element, wing_force=upwards))
        solver = flapenv.NavierStokes.parse(aero.partition(":")[2] + ",threads=1")
        loads = solver.play(record, self.time)
        arms = record.hinge_position - position[:, None]
        moments = loads.wing_moment + np.cross(arms, loads.wing_force)
        return np.hstack([np.matvec(axes, x.sum(axis=1)) for x in (loads.wing_force, moments)])

    def in_model(self, network):
        """The same in a load model, or with None in the blade elements."""
        motion = {
            "position": self.place[:, :3],
            "attitude": self.attitude.as_quat(scalar_first=True),
            "velocity": self.rate[:, :3],
            "angular_velocity": self.rate[:, 3:],
            "wind": 0 * self.rate[:, :3],
            "angle": self.stroke(self.time),
            "rate": self.stroke(self.time, 1),
        }
        accelerations = {
            "joint_acceleration": self.stroke(self.time, 2),
            "acceleration": self.acceleration[:, :3],
            "angular_acceleration": self.acceleration[:, 3:],
        }
        density = self.vehicle.air.density
        flight = LoadedFlight(motion, accelerations, {"force_left_z": 0 * self.time}, density)
        replayed = Replayer(self.vehicle, self.period)(flight)
        loads = replayed.elements
        if network is not None:
            loads = loads + network.predict([replayed.inputs.astype(np.float32)])[0]
        return density * np.einsum("tpl,tplc->tc", loads[:, :-1], to_body(replayed, 1)[:, :-1])

    def measure(self, loads_in, load, physics):
        """The mean lift, and in each cycle the load that is in phase with a unit of the motion."""
        loads = loads_in(self, physics)
        share = 2 * (loads[:, load] - loads[self.cycle >= 0, load].mean()) * np.cos(self.phase)
        cycles = [share[self.cycle == k].mean() / self.size for k in range(CYCLES)]
        return {"lift": loads[self.cycle >= 0, 2].mean(), "cycles": cycles}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--models", nargs="+", default=["hummingbird-flow"], help="of one vehicle")
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    models = [open_model("surrogate", name) for name in args.models]
    flight = flapenv.trim(flapenv.load_vehicle(models[0].vehicle))
    period = models[0].network.description.sample_period
    networks = [None, *(model.network for model in models)]

    rows, lifts = [], []
    for name, (motion, load, unit) in DERIVATIVES.items():
        measure = Oscillation(flight, period, motion).measure
        solve = partial(measure, Oscillation.in_solver, load, truth_of(models[0]).aero)
        true = kept(args.out / f"solver-{motion}.json", solve)
        fast = [measure(Oscillation.in_model, load, network) for network in networks]
        cycles = np.divide(true["cycles"], unit)
        own = [f"{np.mean(each['cycles']) / unit:.3g}" for each in fast]
        rows.append([name, f"{cycles.mean():.3g} ± {np.ptp(cycles) / 2:.2g}", *own])
        lifts.append([each["lift"] for each in (true, *fast)])
    rows.append(["Mean lift, mN", *(f"{1000 * lift:.1f}" for lift in np.mean(lifts, axis=0))])
    table(["", "solver", "blade elements", *args.models], rows)


if __name__ == "__main__":
    main()
