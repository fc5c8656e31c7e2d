"""What takes a vehicle's place in an env whose robot is known only from its flight logs."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_serializer, model_validator

from flapenv.vehicles.schema import NonNegative, Settings
from flapenv.vehicles.tables import VehicleTables
from flapenv.vehicles.topology import MAX_LINKS
from flapenv.vehicles.vehicle import Vehicle

# Logs show neither, so these are our choice. They scale only a task's limits and rewards, and the
# time over which a flight's last error is averaged.
LENGTH_M = 0.25
BEAT_HZ = 10.0


class Logged(Settings):
    """All that is known of the robot, and all that is stored."""

    logged_commands: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_LINKS // 2)]
    trim: tuple[Annotated[float, Field(ge=-1, le=1)], ...]  # the commands of steady flight
    speed: NonNegative  # of that flight

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.trim) != len(self.logged_commands):
            raise ValueError("trim needs one number for each command")
        return self


class Placeholder(Vehicle):
    """A vehicle that gives the engine an "angles" action for each command, and is never flown."""

    logged: Logged

    @model_serializer
    def _store(self) -> dict[str, Any]:
        return self.logged.model_dump(mode="json")


def placeholder(stored: Mapping[str, Any]) -> Placeholder:
    logged = Logged.parse(stored, "vehicle")
    joint = {"range": (-1, 1), "armature": 1, "servo": {"bandwidth": 1, "max_torque": 100}}
    outline = {"span": (0, LENGTH_M), "leading_edge": (0, 0), "trailing_edge": (-0.01, -0.01)}
    mounting = {"hinge": (0, 0, 0), "stroke_plane": 0, "mass": 1, "flap": {}, "twist": {}}
    parts = {
        "name": "logged robot",
        "idealized": True,
        "body": {"mass": 1, "inertia": (1, 1, 1)},
        "wing": {"polar": "revolving", **outline, **mounting},
        "stroke": {"frequency": BEAT_HZ, "amplitude": 1, "speed": logged.speed},
        "links": [
            {"name": f"command_{k}", "axis": "y", "joint": joint, "stroke": {"bias": trim}}
            for k, trim in enumerate(logged.trim)
        ],
    }
    return Placeholder.parse(parts | {"logged": logged}, "vehicle")


def require_airframe(vehicle: VehicleTables, purpose: str) -> None:
    if isinstance(vehicle, Placeholder):
        raise ValueError(
            f"{purpose} needs a vehicle file, and this robot is known only from its flight logs"
        )
