"""Every quantity that a flying vehicle has.

This one table gives the layout in memory, what a reset clears, what a delayed sensor remembers,
the names of `state`, and the channels of a recording. `equations/` says how each is computed.
"""

from enum import Enum, auto
from typing import NamedTuple

from flapenv.aero.polars import Polar
from flapenv.aero.strips import STRIPS
from flapenv.vehicles.linkage import HARMONICS


class Role(Enum):
    """What a field is for, which decides who reads it and when it is cleared."""

    STATE = auto()  # a task can read it, a delayed sensor remembers it, and a reset clears it
    HIDDEN = auto()  # the engine's own: a reset clears it
    SCRATCH = auto()  # written before it is read
    SETTING = auto()  # of the episode or the vehicle: a task can read it
    PARAMETER = auto()  # what follows from these alone is worked out once, when they change


class Field(NamedTuple):
    """One quantity of a vehicle: a number or a vector, perhaps for each of some parts."""

    name: str
    role: Role
    components: tuple[str, ...] | int = 1  # their names, or how many
    per: str = ""  # one for each: link, joint, wing, or another key of `FieldLayout.parts`
    unit: str = "1"
    frame: str = ""
    about: str = ""
    channel: str = ""  # the name of each number, from its {part} and {axis}; or all, with commas
    logged: bool = True  # whether its channels are recorded by default
    averaged: bool = False  # whether `state.mean` has its mean over the env step


XYZ = tuple("xyz")
_LOAD = ("chord", "span", "normal")


def _state(name: str, unit: str, about: str, **details: object) -> Field:
    shape = "_{axis}" if "components" in details else ""
    channel = name + ("_{part}" if "per" in details else "") + shape
    field = Field(name, Role.STATE, unit=unit, about=about, channel=channel)
    return field._replace(**details)  # type: ignore[arg-type]


def _world(name: str, unit: str, about: str, **details: object) -> Field:
    return _state(name, unit, about, **{"components": XYZ, "frame": "world"} | details)


def _body(name: str, unit: str, about: str, **details: object) -> Field:
    return _state(name, unit, about, **{"components": XYZ, "frame": "body"} | details)


def _others(role: Role, per: str = "", **sizes: int) -> list[Field]:
    return [Field(name, role, size, per) for name, size in sizes.items()]


FIELDS = (
    _state("time", "s", "Time since the reset", channel=""),
    _world("position", "m", "Position of the body's origin"),
    _state("attitude", "1", "Quaternion from body to world", components=tuple("wxyz")),
    _world(
        "velocity",
        "m/s",
        "Velocity of the body's origin",
        channel="velocity_x,velocity_y,vertical_velocity",
        averaged=True,
    ),
    _body("angular_velocity", "rad/s", "Angular velocity of the body"),
    _body("specific_force", "m/s2", "What an accelerometer at the origin reads", averaged=True),
    _state("angle", "rad", "Realized angle", per="joint", channel="{part}"),
    _state("rate", "rad/s", "Angular rate", per="joint", channel="{part}_rate"),
    # In volts for a motor or an actuator, and as a share of full throttle for a crank.
    _state("command", "rad", "Commanded angle", per="input", channel="{part}_command"),
    _state(
        "torque", "N m", "Torque of the drive", per="drive", channel="{part}_torque", logged=False
    ),
    _state("action", "1", "Action in force", per="action", channel=""),
    _state(
        "previous_action", "1", "Action in force before this env step", per="action", channel=""
    ),
    _state("stroke_phase", "rad", "Phase of the stroke generator, or of the first crank"),
    _world("wind", "m/s", "Wind"),
    _world("force", "N", "Aerodynamic force on all wings", channel="", averaged=True),
    _world("wing_force", "N", "Aerodynamic force", per="wing", channel="force_{part}_{axis}"),
    _world(
        "wing_moment",
        "N m",
        "Its moment about the hinge",
        per="wing",
        channel="moment_{part}_{axis}",
    ),
    _world("force_body", "N", "Force of the tail surfaces and body drag"),
    _state("angle_of_attack", "rad", "Angle of attack at the radius of gyration", per="wing"),
    _state("flow_speed", "m/s", "Speed of the flow there", per="wing"),
    _state("dynamic_pressure", "Pa", "Dynamic pressure there", per="wing"),
    _state("reference_pressure", "Pa", "Dynamic pressure of the mean flow speed, with a floor"),
    _state("cz", "1", "Vertical force coefficient", components=("left", "right", "total")),
    _state("aerodynamic_power", "W", "Power that the wings put into the air", averaged=True),
    _state("servo_power", "W", "Mechanical power of the drives, positive work only", averaged=True),
    _state("electrical_power", "W", "Power that the drives and electronics draw", averaged=True),
    _state(
        "charge",
        "1",
        "Share of the battery's charge that is left",
        per="battery",
        channel="battery_charge",
    ),
    _state(
        "supply",
        "V",
        "Voltage at the battery's terminals",
        per="battery",
        channel="battery_voltage",
    ),
    _world("goal", "", "The task's target", channel=""),
    _world("goal_velocity", "", "Its rate of change", channel=""),
    _world("goal_acceleration", "", "The rate of that", channel=""),
    _state("clock", "1", "Samples since the reset", channel=""),
    _state("flown", "1", "Samples flown in this env step", channel=""),
    _state("mean_error", "", "The size of the task's error, over this env step", channel=""),
    _state("mean_square_error", "", "The task's, over this env step", channel=""),
    _state("end", "1", "Why the episode has ended, or 0", channel=""),
    # What a load plug-in adds to the blade elements. A right wing's is that of its mirror image.
    *(
        Field(f"residual_{load}{part}", Role.HIDDEN, axes, per, unit, frame, about, channel, False)
        for load, unit in (("force", "N"), ("moment", "N m"))
        for about in [f"What a plug-in adds to the blade elements' {load}"]
        for part, axes, per, frame, channel in (
            ("", _LOAD, "wing", "wing", f"residual_{load}_{{part}}_{{axis}}"),
            ("_body", XYZ, "", "body", f"residual_{load}_body_{{axis}}"),
        )
    ),
    *_others(
        Role.HIDDEN,
        position_carry=3,  # what single precision has rounded off the position so far
        phase=1,  # of the stroke, in nominal samples: so the nominal stroke repeats exactly
        retries=1,  # physics steps that were too rough, and were taken again in parts
        failed=1,  # 1 once the backend has given up on this episode
        stop=1,  # the sample at which this advance ends
        goal_cubic=12,  # the coefficients of the goal's present piece, and which that is
        goal_piece=1,
        goal_start=1,
    ),
    *_others(Role.HIDDEN, "drive", set_point=1, ramp=1),  # to each new command over one sample
    *_others(Role.HIDDEN, "battery", charge_carry=1),  # as for the position
    *_others(Role.HIDDEN, "wake", wake=1),  # each whole wing's `Wake`, one after the other
    *_others(Role.HIDDEN, "wing", ground_effect=2),  # on lift and drag, held through a sample
    *_others(
        Role.SCRATCH,
        running=1,  # 1 while this sample is being flown
        flag=1,  # 1 where a schedule's `IfFlagged` applies
        substep=1,
        step=1,  # seconds in this physics step; 0 stands still
        acceleration=3,  # of the origin, in world axes
        angular_acceleration=3,
        tail_load=6,  # moment and force on the plates, in body axes
        history_slot=1,  # of the block, in its first lane
        latest_slot=1,  # where each lane's latest sample is in the history
        wind_key=2,  # two 24-bit halves of the wind's random key
        turbulence=5,  # filter states
        kicks=3,  # this sample's random numbers for them
        turbulence_setting=5,  # intensity, the heading's cos and sin, the filters' leak and kick
        gust_setting=3,  # largest speed, duration and interval in samples
        gust=5,  # the latest one's number, its first sample and its peak
    ),
    *_others(Role.SCRATCH, "joint", joint_acceleration=1),
    *_others(Role.SCRATCH, "wake", wake_rate=1),
    *_others(Role.SCRATCH, "wing", element_load=5),  # as in `about_hinge`
    Field("mean_wind", Role.SETTING, XYZ, "", "m/s", "world", "The steady part of the wind"),
    Field("wing_length", Role.SETTING, 1, "", "m", "", "Of the main wing, from hinge to tip"),
    Field(
        "tip_speed", Role.SETTING, 1, "", "m/s", "", "Its tip's peak speed on the nominal stroke"
    ),
    Field("nominal_speed", Role.SETTING, 1, "", "m/s", "", "The vehicle's `stroke.speed`"),
    Field("nominal_mass", Role.SETTING, 1, "", "kg", "", "Of the vehicle, before randomisation"),
    Field("beat", Role.SETTING, 1, "", "1", "", "Samples in a nominal wingbeat"),
    Field("step_samples", Role.SETTING, 1, "", "1", "", "Samples in a whole env step"),
    Field("trimmed_pitch", Role.SETTING, 1, "", "rad", "", "Nose up, in free forward flight"),
    *_others(Role.SETTING, sample_limit=1, ground=1),
    *_others(Role.SETTING, floor=1),  # the ground as the air feels it, even where it ends nothing
    *_others(Role.SETTING, "joint", settled_angle=1, settled_rate=1),
    *_others(Role.SETTING, "drive", settled_command=1),
    *_others(
        Role.PARAMETER,
        sample_period=1,
        substeps=1,
        free=1,  # 1 on the free mount
        sliding=1,  # 1 on the vertical mount
        loaded=1,  # 0 turns the blade elements off, though not their added mass
        gravity=1,
        density=1,
        drag_area=1,
        reference_area=1,
        pressure_floor=1,
        frequency_authority=1,
    ),
    *_others(Role.PARAMETER, "link", offset=3, orientation=9, mass=1, centre=3, inertia=9),
    *_others(Role.PARAMETER, "link", volume=1, volume_centre=3),
    *_others(
        Role.PARAMETER,
        "joint",
        limits=2,
        armature=1,
        spring=1,
        rest=1,
        damping=1,
        stop_stiffness=1,
        stop_damping=1,
    ),
    *_others(
        Role.PARAMETER,
        "drive",
        gains=2,  # the torque of a unit command, and of a unit rate against it
        max_torque=1,
        command_limits=2,
        wave=4,
        wave_authority=4,
    ),
    *_others(Role.PARAMETER, "servo", servo_efficiency=1),
    # At the joint: dry friction, viscous friction, the gear's loss, and the rate at which it slips.
    *_others(Role.PARAMETER, "motor", friction=4),
    *_others(Role.PARAMETER, "drooping_servo", droop=1),  # the torque lost for a unit rate
    *_others(Role.PARAMETER, "actuator", capacitance=1),
    *_others(Role.PARAMETER, "latch", latch=4),  # its angle, stiffness, damping and largest torque
    *_others(Role.PARAMETER, "steering", steering=3),  # the ratios of rest, stops and slack
    *_others(Role.PARAMETER, "uneven_follower", overtones=2 * (HARMONICS - 1)),
    # Amplitude or ratio, bias, phase, and the rate at which an error in the linkage dies away.
    *_others(Role.PARAMETER, "follower", linkage=4),
    # Volts when full and when empty, ohms, coulombs, and the electronics' watts.
    *_others(Role.PARAMETER, "battery", battery=5),
    *_others(
        Role.PARAMETER, "wing", polar=len(Polar._fields), strips=4 * STRIPS, gyration_radius=1
    ),
    *_others(Role.PARAMETER, "wing", root_gain=STRIPS, lifting_pair=2),  # span, area
    *_others(Role.PARAMETER, "plate", plate_position=3, plate_axes=9, plate_constants=3),
)
BODY_FIELDS = ("position", "attitude", "velocity", "angular_velocity")
# The fields that the integrator steps. In a steady beat each comes back, but for the body's place
# and the angles of `Topology.cranks`, which gain one turn.
# A battery's charge changes once a sample.
INTEGRATED = (*BODY_FIELDS, "angle", "rate", "set_point", "wake")


def _derived() -> list[Field]:
    by_name = {field.name: field for field in FIELDS}
    means = [f._replace(name=f"mean_{f.name}", channel="") for f in FIELDS if f.averaged]
    totals = [Field(f"total_{f.name}", Role.HIDDEN, f.components) for f in FIELDS if f.averaged]
    stages = [
        Field(f"{stage}_{name}", Role.SCRATCH, by_name[name].components, by_name[name].per)
        for stage in ("start", "sum")
        for name in INTEGRATED
    ]
    return [*(field._replace(averaged=False) for field in means), *totals, *stages]


ALL_FIELDS = (*FIELDS, *_derived())
