"""Which channel a column holds, told from its name."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flaplog.channels import ANGLES, CHANNELS, describe
from flaplog.tables import Floats, warn
from flaplog.units import factor, words

# Roll is right wing down, pitch is nose up and yaw is to the left. They become the attitude.
EULER = ("body_roll", "body_pitch", "body_yaw")
POSITION = ("position_x", "position_y", "position_z")
QUATERNION = ("attitude_w", "attitude_x", "attitude_y", "attitude_z")
ACTION = "action_"  # until it is written, each action is a channel of its own
# Angles of no stated side, and the left wing's channel of each.
SIDELESS = {
    name.replace("_left", ""): name
    for name in CHANNELS
    if name.startswith(("flap_left", "twist_left", "deviation_left"))
}
SI_UNITS = {
    **{name: channel.units for name, channel in CHANNELS.items() if name != "action"},
    **{name: CHANNELS[left].units for name, left in SIDELESS.items()},
    **dict.fromkeys(EULER, "rad"),
    "velocity_z": "m/s",
}
_SYNONYMS = {"t": "time", "timestamp": "time", "l": "left", "r": "right", "cmd": "command"}
_FILLERS = {"angle", "wing", "in"}


class Named(NamedTuple):
    channel: str
    factor: float | None  # to SI; None if the name gives no unit


def _key(parts: list[str]) -> tuple[str, ...]:
    return tuple(sorted(_SYNONYMS.get(word, word) for word in parts if word not in _FILLERS))


_BY_WORDS = {_key(words(name)): name for name in SI_UNITS}


def recognise(name: str) -> Named | None:
    """A channel's words, in any order and letter case, and then a unit."""
    parts = words(name)
    if parts[:1] == ["extra"] and describe(own := "_".join(parts)):
        return Named(own, 1.0)
    for end in range(len(parts), max(len(parts) - 4, 0), -1):
        if channel := _BY_WORDS.get(_key(parts[:end])):
            size = factor(parts[end:], SI_UNITS[channel])
            if size or end == len(parts):
                return Named(channel, size)
    return None


def doubt_angles(source: str, channels: Mapping[str, Floats]) -> None:
    """Warn of wing angles that are possible, but more likely declared wrongly."""
    angles = {name: channels[name] for name in ANGLES if name in channels}
    angles = {name: values for name, values in angles.items() if np.isfinite(values).all()}
    if "flap_left" in angles and "flap_right" in angles:
        left, right = angles["flap_left"], angles["flap_right"]
        if np.std(left - right) < 0.1 * np.std(left + right):
            warn(f"{source}: one wing rises as the other falls; in mirrored flight right = -left")
    if 0 < max((abs(angle).max() for angle in angles.values()), default=0) < np.radians(np.pi):
        warn(f"{source}: no angle reaches 3.14 degrees; are they radians declared as degrees?")
