"""The row buffer: the last samples of chosen vehicles, for recorders."""

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, WINGS, Block
from flapenv.jit import inline

SIDES = {"left": 0, "right": LANES}


def _columns() -> dict[str, int]:
    """Each stored quantity's name and offset."""

    def parts(pattern: str, names: str | list[str], at: int, stride: int) -> dict[str, int]:
        return {pattern.format(name): at + k * stride for k, name in enumerate(names)}

    columns: dict[str, int] = {}
    for side, lane in SIDES.items():
        for suffix, at in (("", row.ANGLES), ("_command", row.COMMAND), ("_rate", row.ANGLE_RATES)):
            columns |= parts(f"{{}}_{side}{suffix}", ["flap", "twist"], at + lane, WINGS)
        columns |= parts(f"flow_{side}_{{}}", "uw", row.FLOW + lane, WINGS)
        columns |= parts(f"force_{side}_{{}}", "xyz", row.FORCE + lane, WINGS)
        columns |= parts(f"moment_{side}_{{}}", "xyz", row.MOMENT + lane, WINGS)
    columns |= parts("force_body_{}", "xyz", row.BODY_FORCE, LANES)
    columns |= parts("cz_{}", ["left", "right", "total"], row.CZ, LANES)
    columns |= parts("position_{}", "xyz", row.POSITION, LANES)
    columns |= parts("attitude_{}", "wxyz", row.ATTITUDE, LANES)
    columns |= parts("{}", ["velocity_x", "velocity_y", "vertical_velocity"], row.VELOCITY, LANES)
    columns |= parts("angular_velocity_{}", "xyz", row.SPIN, LANES)
    columns |= parts("specific_force_{}", "xyz", row.SPECIFIC_FORCE, LANES)
    columns |= parts("wind_{}", "xyz", row.WIND, LANES)
    return columns | {
        "aerodynamic_power": row.AERODYNAMIC_POWER,
        "servo_power": row.SERVO_POWER,
        "reference_pressure": row.REFERENCE_PRESSURE,
        "stroke_phase": row.PHASE,
    }


def _residuals() -> dict[str, int]:
    """What a load plug-in adds to the blade elements."""
    loads = ("residual_force", "residual_moment")
    columns: dict[str, int] = {}
    for side, lane in SIDES.items():
        names = [f"{load}_{side}_{axis}" for load in loads for axis in ("chord", "span", "normal")]
        columns |= {name: row.EXTRA_WING_LOAD + lane + k * WINGS for k, name in enumerate(names)}
    names = [f"{load}_body_{axis}" for load in loads for axis in "xyz"]
    return columns | {name: row.EXTRA_BODY_LOAD + k * LANES for k, name in enumerate(names)}


COLUMNS, RESIDUALS = _columns(), _residuals()
# The action follows the named columns, and a buffer is as wide as its action needs. Residuals come
# last, and only where a plug-in flies: they make a buffer wider than any action does.
_OFFSETS = np.array([*COLUMNS.values(), *range(row.ACTION, row.COMMAND, LANES)], np.uint32)
_RESIDUAL_OFFSETS = np.array([*RESIDUALS.values()], np.uint32)


@inline
def _actions_end(width: int) -> int:
    return width - len(_RESIDUAL_OFFSETS) if width > len(_OFFSETS) else width


@inline
def store_rows(b: Block, rows: Block, slots: NDArray[np.int64], first_vehicle: int) -> None:
    end = _actions_end(rows.shape[2])
    for i in range(LANES):
        slot = slots[first_vehicle + i]
        if slot >= 0 and b[row.RUNNING + i] > 0:
            at = int(b[row.CLOCK + i]) % rows.shape[1]
            for k in range(end):
                rows[slot, at, k] = b[_OFFSETS[k] + np.uint32(i)]
            for k in range(rows.shape[2] - end):
                rows[slot, at, end + k] = b[_RESIDUAL_OFFSETS[k] + np.uint32(i)]


class RowBuffer:
    """A ring of `capacity` rows for each of `vehicles`. Sample k stands at k modulo capacity."""

    def __init__(
        self,
        lanes: int,
        vehicles: NDArray[np.int64],
        capacity: int,
        action_size: int,
        residuals: bool = False,
    ) -> None:
        self.slots = np.full(lanes, -1, np.int64)
        self.slots[vehicles] = np.arange(len(vehicles))
        width = len(COLUMNS) + action_size + residuals * len(RESIDUALS)
        self.data = np.zeros((len(vehicles), capacity, width), np.float32)


def to_channels(
    rows: Block, density: NDArray[np.float32], beat: NDArray[np.float32]
) -> dict[str, NDArray[np.float32]]:
    """Named channels in users' conventions, from (vehicles, samples, columns) of stored rows."""
    named = np.ascontiguousarray(rows[..., : len(COLUMNS)].transpose(0, 2, 1))
    channels = {name: named[:, k] for k, name in enumerate(COLUMNS)}
    end = _actions_end(rows.shape[2])
    channels["action"] = rows[..., len(COLUMNS) : end].copy()
    channels.update(zip(RESIDUALS, rows[..., end:].transpose(2, 0, 1).copy(), strict=False))
    for suffix in ("", "_command", "_rate"):
        channels[f"flap_right{suffix}"] *= -1
    channels["stroke_phase"] *= 2 * np.pi / beat[:, None]
    for side in SIDES:
        u, w = channels.pop(f"flow_{side}_u"), channels.pop(f"flow_{side}_w")
        squared = u * u + w * w
        channels[f"angle_of_attack_{side}"] = np.arctan2(-w, u)
        channels[f"flow_speed_{side}"] = np.sqrt(squared)
        channels[f"dynamic_pressure_{side}"] = np.multiply(density[:, None] / 2, squared)
    return channels
