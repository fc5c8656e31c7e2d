"""The tables of a vehicle file. SI units and radians; body axes are x forward, z up."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from flapenv.vehicles.drives import Battery, ServoDrive
from flapenv.vehicles.inputs import Input
from flapenv.vehicles.parts import Body, Crank, Link, Surface, check_range
from flapenv.vehicles.schema import (
    Angle,
    AngleRange,
    NonNegative,
    Positive,
    Settings,
    unless_given,
)
from flapenv.vehicles.topology import MAX_LINKS
from flapenv.vehicles.wing import MountedWing

MAX_SURFACES = 16
LIGHTEST_LIQUID = 100.0  # kg/m3: far from both any atmosphere and any oil


class Air(Settings):
    """Defaults are the International Standard Atmosphere at sea level, rounded."""

    density: NonNegative = 1.225
    kinematic_viscosity: Positive = 1.5e-5
    gravity: NonNegative = 9.81

    @property
    def liquid(self) -> bool:
        return self.density > LIGHTEST_LIQUID


class Servo(ServoDrive):
    """A joint of the main wing and its servo, in one table."""

    range: AngleRange  # of the left wing; commands are clipped to it, and stops stand there
    armature: NonNegative = 0.0  # the motor's and gears' inertia, as the joint feels it

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        check_range(self.range)
        return self


class Servos(Settings):
    flap: Servo | None = unless_given(None)
    twist: Servo | None = unless_given(None)


class StrokeAuthority(Settings):
    """How far a "wingbeat" action of 1 moves each stroke parameter, where 0 removes the action.

    The defaults are our choice.
    """

    frequency: Annotated[float, Field(ge=0, lt=1)] = 0.25  # as a share of the nominal
    amplitude: Angle = math.radians(15)
    bias: Angle = math.radians(15)
    twist_amplitude: Angle = math.radians(15)
    twist_offset: Angle = math.radians(15)
    twist_phase: Angle = math.radians(30)


class Stroke(Settings):
    """The nominal stroke, and the forward speed that it is meant for.

    At each phase, `flap = bias + amplitude sin(phase)` and `twist = twist_offset + twist_amplitude
    sin(phase + twist_phase)`, all in radians. For a wing that a voltage drives, give what you
    expect.

    Attributes:
        frequency: In Hz.
        amplitude: 0 holds the wings still, which needs a `speed`.
        speed: In m/s, where 0 hovers.
        authority: What an action of 1 adds to each of the above: by default a quarter of the
            `frequency`, 30° to `twist_phase`, and 15° to the others. An authority of 0 removes
            that action.
    """

    frequency: Positive
    amplitude: Annotated[Angle, Field(ge=0)]
    bias: Angle = 0.0
    twist_amplitude: Angle = 0.0
    twist_offset: Angle = 0.0
    twist_phase: Angle = math.pi / 2
    speed: NonNegative = 0.0
    authority: StrokeAuthority = StrokeAuthority()

    @model_validator(mode="after")
    def _check_moving(self) -> Self:
        if not (self.amplitude or self.speed):
            raise ValueError("with an amplitude of 0 the wings are still: give the glide's speed")
        return self


class VehicleTables(Settings):
    """What a vehicle file says, before its parts are checked against each other."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    body: Body
    wing: MountedWing
    servo: Servos = Servos()
    stroke: Stroke
    surfaces: Annotated[tuple[Surface, ...], Field(max_length=MAX_SURFACES)] = ()
    air: Air = Air()
    wings: Annotated[tuple[MountedWing, ...], Field(max_length=MAX_LINKS)] = unless_given(())
    links: Annotated[tuple[Link, ...], Field(max_length=MAX_LINKS)] = unless_given(())
    cranks: Annotated[tuple[Crank, ...], Field(max_length=MAX_LINKS)] = unless_given(())
    inputs: Annotated[tuple[Input, ...], Field(max_length=MAX_LINKS)] = unless_given(())
    battery: Battery | None = unless_given(None)
    idealized: bool = unless_given(False)
    cannot_fly: str = unless_given("")
