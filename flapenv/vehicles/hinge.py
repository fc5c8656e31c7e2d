"""One joint's numbers, and the formulae of its drive, its linkage and its command."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from flapenv.arrays import Floats
from flapenv.vehicles.drives import Gearmotor
from flapenv.vehicles.linkage import overtone_motion
from flapenv.vehicles.parts import Joint
from flapenv.vehicles.topology import JointForm


@dataclass(frozen=True)
class Hinge:
    """A joint's numbers, with the signs of its own side."""

    joint: Joint  # as it was written, for the left
    sign: int  # of its angle, in the mirror image of the left one's motion
    wave: Floats  # the nominal command's amplitude, bias, phase and split cycle
    authority: Floats  # what an action of 1 adds to each
    # The amplitude, bias and phase of its angle on the nominal stroke: exact behind a crank, and
    # only expected under a voltage.
    motion: Floats
    motor: Gearmotor | None = None
    ratio: float = 0.0  # of its angle to its leader's, if that is no crank
    # With a linkage's table: what `overtone_motion` adds to `motion`.
    overtones: tuple[tuple[float, float], ...] = ()
    # For each of its steerers: the ratios of its rest, of its stops and of its slack.
    steering: tuple[tuple[float, float, float], ...] = ()
    glide_lock: float | None = None

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.joint.range or (-np.inf, np.inf)
        return (low, high) if self.sign > 0 else (-high, -low)

    @property
    def command_range(self) -> tuple[float, float]:
        if self.joint.elastomer:
            return 0.0, self.joint.elastomer.max_voltage
        source = self.joint.motor or self.joint.piezo
        if source:
            return -source.max_voltage, source.max_voltage
        return (0.0, 1.0) if self.motor else self.range

    @property
    def armature(self) -> float:
        """The drive's inertia at the joint, with the rotor's or the actuator's share."""
        actuator = self.joint.actuator
        if actuator:
            return self.joint.armature + actuator.mass / actuator.transmission**2
        rotor = self.motor.gear**2 * self.motor.rotor_inertia if self.motor else 0.0
        return self.joint.armature + rotor

    @property
    def spring(self) -> tuple[float, float]:
        """Its stiffness and its angle of rest, with an actuator's own stiffness."""
        joint = self.joint
        actuator = self.joint.actuator
        if actuator is None:
            return joint.spring, self.sign * joint.rest
        total = joint.spring + actuator.stiffness / actuator.transmission**2
        if joint.elastomer:  # which is mounted slack at the joint's rest
            return total, self.sign * joint.rest
        return total, self.sign * joint.rest * joint.spring / total

    @property
    def electrical_gains(self) -> tuple[float, float]:
        """The torque of a unit command, and the damping of a motor's back voltage.

        An elastomer's torque goes with the command's square.
        """
        elastomer = self.joint.elastomer
        if elastomer:
            return elastomer.force_per_square_volt / elastomer.transmission, 0.0
        piezo = self.joint.piezo
        if piezo:
            return piezo.force_per_volt / piezo.transmission, 0.0
        assert self.motor is not None
        constant = self.motor.gear * self.motor.torque_constant
        volts = self.motor.max_voltage / self.command_range[1]
        return volts * constant / self.motor.resistance, constant**2 / self.motor.resistance

    def swing(self, phase: Any) -> tuple[Any, Any]:
        """Its angle at this phase of the nominal stroke, and its change in a radian of phase."""
        amplitude, bias, lead = self.motion
        sin, cos = np.sin(phase + lead), np.cos(phase + lead)
        angle, ratio, _ = overtone_motion(self.overtones, sin, cos)
        return bias + amplitude * sin + angle, amplitude * cos + ratio

    @staticmethod
    def command(
        form: JointForm, wave: Any, authority: Any, settings: Any, phase: Any, maths: Any
    ) -> Any:
        """The stroke generator's formula. `maths` is NumPy for numbers, or CasADi for symbols."""
        amplitude, bias, lead, split = (
            wave[k] + authority[k] * settings[name] if name else wave[k]
            for k, name in enumerate(form.wave)
        )
        if not form.wave[3]:
            return bias + amplitude * maths.sin(phase + lead)
        # Two half cosines, of which the rising one takes longer by the split.
        turns = (phase + lead) / math.tau + 0.25
        rising = 0.5 + split
        since = turns - maths.floor(turns)
        halves = maths.fmin(since / rising, 1) + maths.fmax(since - rising, 0) / (1 - rising)
        return bias - amplitude * maths.cos(math.pi * halves)
