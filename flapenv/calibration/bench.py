"""Vehicles on a fixed mount, each at several settings, flown until their wingbeats repeat."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Floats
from flapenv.calibration.parameters import present
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.vehicles.vehicle import Vehicle

# Our choices, in wingbeats. A resonant drive settles in about ten.
SETTLING, WATCHED, THROTTLE_ROUNDS = 14, 3, 6
WAKE_SETTLING = 10
FREQUENCIES = (0.1, 4.0)  # times the nominal
_AMPLITUDE, _BIAS = 0, 1  # in a drive's wave. A crank's bias is its throttle.


class SetPoints(NamedTuple):
    """The bench's settings: a value for each, or None for the vehicle's nominal one."""

    frequency: Floats | None = None  # Hz
    voltage: Floats | None = None  # V: a crank's, or the amplitude of a motor's or an actuator's
    amplitude: Floats | None = None  # rad, of a servo's stroke as it is measured
    wind: Floats | None = None  # m/s along x


class Beats(NamedTuple):
    """Series over a few settled wingbeats."""

    frequency: Floats  # (vehicles, settings), Hz
    period: Floats  # (settings,): s in a sample
    series: dict[str, Floats]  # (samples, vehicles, settings, ...)

    def harmonics(self, values: Floats, count: int) -> np.ndarray:
        """The mean and each harmonic's complex amplitude, (vehicles, settings, count, ...)."""
        samples = np.arange(len(values))
        window = np.sin(np.pi * samples / len(samples)) ** 4  # a crank's beats are not whole
        phase = math.tau * np.multiply.outer(samples, self.frequency * self.period)
        waves = np.exp(-1j * np.multiply.outer(phase, range(count))) * (1 + np.sign(range(count)))
        return np.asarray(np.einsum("t,tvsk,tvs...->vsk...", window / window.sum(), waves, values))

    def mean(self, values: Floats) -> Floats:
        return np.asarray(self.harmonics(values, 1)[:, :, 0].real)


def flap_of(vehicle: Vehicle) -> int:
    """The joint that flaps the main wing."""
    return vehicle.tree.flapping_joint


def drive_of(vehicle: Vehicle) -> str:
    """The kind of drive that sets the beat: a crank, or whatever flaps the main wing."""
    topology = vehicle.tree.topology
    joint = topology.joints[flap_of(vehicle)]
    return (joint if joint.leader is None else topology.joints[joint.leader]).drive


def drive_parameters(vehicle: Vehicle) -> list[str]:
    """The parameters of a drive and a hinge that a file seldom has right."""
    joints = ["*.flap.spring", "*.flap.damping", "*.twist.spring", "*.twist.damping"]
    drives = ["*.piezo.transmission", "*.elastomer.transmission", "*.motor.torque_constant"]
    return present(vehicle, [*joints, *drives])


def beat(vehicles: Sequence[Vehicle], count: int, asked: SetPoints, names: Sequence[str]) -> Beats:
    """Run each vehicle at each of `count` settings, and record these fields or channels."""
    first = vehicles[0]
    shape = len(vehicles), count
    nominal = first.stroke.frequency
    topology = first.tree.topology
    flap = flap_of(first)
    hertz = np.full(count, nominal) if asked.frequency is None else asked.frequency
    if not FREQUENCIES[0] <= hertz.min() / nominal <= hertz.max() / nominal <= FREQUENCIES[1]:
        raise ValueError(
            f"the data beat at {hertz.min():.4g} to {hertz.max():.4g} Hz, and {first.name} at "
            f"{nominal:g} Hz: check the units, and its stroke.frequency"
        )
    batch = [vehicle for vehicle in vehicles for _ in range(count)]
    engine = Engine(batch, mount="fixed", sample_rate=SAMPLES_PER_BEAT * nominal, threads=1)
    # Time is stretched, so that each setting has as many samples to a beat.
    period = 1 / (SAMPLES_PER_BEAT * hertz)
    steps = np.tile(np.ceil(engine.get("substeps").max() * nominal / hertz - 1e-6), len(vehicles))
    engine.set_substeps(steps)
    engine.set("sample_period", np.tile(period, len(vehicles)))
    engine.set("beat", SAMPLES_PER_BEAT)
    if asked.wind is not None:
        engine.set("mean_wind", np.outer(np.tile(asked.wind, len(vehicles)), [1, 0, 0]))
    wave = engine.get("wave").astype(np.float64).reshape(*shape, -1, 4)
    cranks = np.isin(topology.drives, topology.cranks)
    if asked.voltage is not None:
        _set_voltage(first, wave, asked.voltage)
    everyone = np.ones(engine.size, bool)
    rest = np.zeros((engine.size, len(engine.action_names)))
    engine.restart(everyone)
    engine.launch(everyone)

    def fly(settling: int, watched: int, wanted: Sequence[str]) -> Beats:
        engine.set("wave", wave.reshape(engine.size, -1, 4))
        engine.advance(settling * SAMPLES_PER_BEAT, rest)
        rows = []
        for _ in range(watched * SAMPLES_PER_BEAT):
            engine.set("charge", 1)
            engine.advance(1)
            rows.append([engine.get(name) for name in (*wanted, "stroke_phase")])
        if engine.end.any():
            raise ValueError(f"{first.name} diverges on the bench at these settings")
        *series, phase = (
            np.array(each, float).reshape(len(rows), *shape, *each[0].shape[1:])
            for each in zip(*rows, strict=True)
        )
        turned = Beats(np.ones(shape), period, {}).mean(np.diff(np.unwrap(phase, axis=0), axis=0))
        return Beats(turned / math.tau / period, period, dict(zip(wanted, series, strict=True)))

    if asked.amplitude is not None:  # a servo falls short of its command
        for _ in range(2):
            swing = np.ptp(fly(2, 1, ["angle"]).series["angle"][..., flap], axis=0) / 2
            flaps = [not topology.joints[k].axis[1] for k in topology.drives]
            wave[..., flaps, _AMPLITUDE] *= (asked.amplitude / swing)[..., None]
    if topology.cranks and asked.frequency is not None and asked.voltage is None:
        for _ in range(THROTTLE_ROUNDS):
            ratio = hertz / np.maximum(fly(4, 2, []).frequency, hertz / 2)
            # The air's load grows with the speed.
            wave[..., cranks, _BIAS] *= ratio[..., None] ** 1.2
        if wave[..., cranks, _BIAS].max() > 1:
            raise ValueError(f"{first.name} cannot reach {hertz.max():g} Hz: check its motor")
    resonant = topology.driven_by("motor", "piezo", "elastomer", "crank")
    settling = SETTLING if resonant else WAKE_SETTLING
    return fly(settling, WATCHED * (1 + bool(topology.cranks)), names)


def _set_voltage(vehicle: Vehicle, wave: Floats, volts: Floats) -> None:
    if drive_of(vehicle) == "servo":
        raise ValueError(f"servos flap {vehicle.name}, and they take no voltage: give it a motor")
    for k, hinge in enumerate(vehicle.tree.driven):
        source = hinge.joint.actuator or hinge.motor
        crank = source is not None and not hinge.joint.drive
        if source is not None and (crank or hinge.wave[_AMPLITUDE]):
            if volts.max() > source.max_voltage:
                raise ValueError(
                    f"the data reach {volts.max():g} V, and {vehicle.name} has a max_voltage of "
                    f"{source.max_voltage:g} V: is the voltage from peak to peak?"
                )
            if crank:
                wave[..., k, _BIAS] = volts / source.max_voltage
            elif hinge.joint.elastomer:  # whose amplitude is its peak
                wave[..., k, _AMPLITUDE] = wave[..., k, _BIAS] = volts / 2
            else:
                wave[..., k, _AMPLITUDE] = hinge.sign * volts
