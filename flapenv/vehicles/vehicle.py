"""The typed description of a vehicle. SI units and radians; body axes are x forward, z up."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flapenv.vehicles.schema import Angle, AngleRange, NonNegative, Positive, Settings, Triple
from flapenv.vehicles.wing import MountedWing

MAX_SURFACES = 4
STROKE_PARAMETERS = ("amplitude", "bias", "twist_amplitude", "twist_offset", "twist_phase")


class Air(Settings):
    """Defaults are the International Standard Atmosphere at sea level, rounded."""

    density: NonNegative = 1.225
    kinematic_viscosity: Positive = 1.5e-5
    gravity: NonNegative = 9.81


class Body(Settings):
    """Everything but the wings."""

    mass: Positive
    inertia: tuple[Positive, Positive, Positive]  # about the centre of mass, in body axes
    drag_area: NonNegative = 0.0  # drag coefficient x area

    @model_validator(mode="after")
    def _check_inertia(self) -> Self:
        if 2 * max(self.inertia) > sum(self.inertia) * (1 + 1e-9):
            raise ValueError(
                f"no body has inertia {self.inertia}: one moment exceeds the sum of the other two"
            )
        return self


class Servo(Settings):
    """A position servo. Its gains follow from the joint's inertia, added mass included."""

    bandwidth: Positive  # natural frequency in Hz; the -3 dB point at the default damping
    max_torque: Positive
    range: AngleRange  # of the left wing; commands are clipped to it, and stops stand there
    damping_ratio: Positive = math.sqrt(0.5)
    armature: NonNegative = 0.0  # the motor's and gears' inertia, as the joint feels it

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        return self


class Servos(Settings):
    flap: Servo
    twist: Servo


class Surface(Settings):
    """A fixed flat plate, such as a tailplane or a fin."""

    area: Positive
    position: Triple  # of its centre of pressure, from the body's centre of mass
    lift_slope: Positive  # per radian
    orientation: Literal["horizontal", "vertical"] = "horizontal"
    incidence: Angle = 0.0  # leading edge up, or to the left on a vertical surface
    zero_lift_drag: NonNegative = 0.02  # our estimate

    @property
    def normal(self) -> Triple:
        sin, cos = math.sin(self.incidence), math.cos(self.incidence)
        return (-sin, 0.0, cos) if self.orientation == "horizontal" else (-sin, cos, 0.0)


class StrokeAuthority(Settings):
    """How far a "wingbeat" action of 1 moves each stroke parameter. Defaults are our choice."""

    frequency: Annotated[float, Field(ge=0, lt=1)] = 0.25  # as a share of the nominal
    amplitude: Angle = math.radians(15)
    bias: Angle = math.radians(15)
    twist_amplitude: Angle = math.radians(15)
    twist_offset: Angle = math.radians(15)
    twist_phase: Angle = math.radians(30)


class Stroke(Settings):
    """The nominal stroke, and the forward speed that it is meant for.

    flap = bias + amplitude sin(phase)
    twist = twist_offset + twist_amplitude sin(phase + twist_phase)
    """

    frequency: Positive
    amplitude: Annotated[Angle, Field(gt=0)]
    bias: Angle = 0.0
    twist_amplitude: Angle = 0.0
    twist_offset: Angle = 0.0
    twist_phase: Angle = math.pi / 2
    speed: NonNegative = 0.0
    authority: StrokeAuthority = StrokeAuthority()


class Vehicle(Settings):
    """A rigid body with two mirrored wings, each on a flap and a twist servo."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    body: Body
    wing: MountedWing
    servo: Servos
    stroke: Stroke
    surfaces: Annotated[tuple[Surface, ...], Field(max_length=MAX_SURFACES)] = ()
    air: Air = Air()

    @model_validator(mode="after")
    def _check_stroke(self) -> Self:
        stroke = self.stroke
        for joint, servo, middle, swing in (
            ("flap", self.servo.flap, stroke.bias, stroke.amplitude),
            ("twist", self.servo.twist, stroke.twist_offset, abs(stroke.twist_amplitude)),
        ):
            if middle - swing < servo.range[0] - 1e-9 or middle + swing > servo.range[1] + 1e-9:
                low, high = math.degrees(middle - swing), math.degrees(middle + swing)
                raise ValueError(
                    f"the stroke's {joint} runs from {low:.4g} to {high:.4g} degrees, "
                    f"outside servo.{joint}.range"
                )
        return self

    @property
    def mass(self) -> float:
        return self.body.mass + 2 * self.wing.mass

    @property
    def weight(self) -> float:
        return self.mass * self.air.gravity

    @property
    def tip_speed(self) -> float:
        """The wing tip's peak speed through the air, on the nominal stroke."""
        stroke = self.stroke
        sweep = 2 * math.pi * stroke.frequency * stroke.amplitude * self.wing.length
        return math.hypot(stroke.speed, sweep)
