"""How much of each drive's range a wingbeat uses. What the busiest leaves is the margin."""

import numpy as np

from flapenv.arrays import Floats
from flapenv.design.variables import flown_waves
from flapenv.engine.trim import Trim, short_name
from flapenv.vehicles.vehicle import Vehicle

Uses = dict[tuple[str, int], Floats]  # by what is used, and towards which end


def uses(vehicle: Vehicle, waves: Floats, angle: Floats, torque: Floats, power: Floats) -> Uses:
    """Shares of the way from the middle of a range to its end, or of a largest torque.

    `waves` is (..., drives, 4), `angle` and `torque` (..., samples, joints or drives), and `power`
    the mean. A motor's voltage is that which it needs when the battery is nearly empty.
    """
    tree, sag, found = vehicle.tree, np.ones(()), Uses()
    if battery := vehicle.battery:
        full, empty = (
            volts + np.sqrt(np.maximum(volts**2 - 4 * battery.resistance * power, 0))
            for volts in (battery.voltage, battery.lowest_voltage)
        )
        sag = full / empty
    for drive, (k, hinge) in enumerate(zip(tree.form.drives, tree.driven, strict=True)):
        name, (amplitude, bias) = (
            tree.form.joints[k].name,
            np.moveaxis(waves, -1, 0)[:2, ..., drive],
        )
        if k in tree.form.cranks:
            found[f"the throttle of {name}", 1] = bias * sag
            continue
        if servo := hinge.joint.servo:
            peak = np.abs(torque[..., drive]).max(axis=-1)
            found[f"the torque of {name}", 1] = peak / servo.max_torque
        for end in (1, -1):
            reach = _share(bias + end * np.abs(amplitude), hinge.command_range, end)
            what = f"the {'command' if servo else 'voltage'} of {name}"
            found[what, end] = reach * (sag if hinge.motor else 1)
            if hinge.joint.range:
                travel = _share(angle[..., k], hinge.range, end).max(axis=-1)
                found[f"the travel of {name}", end] = travel
    return found


def _share(value: Floats, limits: tuple[float, float], end: int) -> Floats:
    low, high = limits
    return end * (2 * value - low - high) / (high - low)


def margins(flight: Trim, power: float) -> dict[str, float]:
    """What is left of each range, least first."""
    series, left = flight.series, dict[str, float]()
    waves = flown_waves(flight.vehicle, flight.action.astype(float))
    used = uses(flight.vehicle, waves, series["angle"], series["torque"], np.array(power))
    for (name, _), share in used.items():
        name = short_name(name, flight.vehicle.tree.symmetric)
        left[name] = min(left.get(name, 1.0), 1 - float(share))
    return dict(sorted(left.items(), key=lambda item: item[1]))
