"""Which blade elements a vehicle flies on, so that what was learned on others can be told."""

from flapenv.aero.rig import root_gaps
from flapenv.aero.strips import seal
from flapenv.vehicles.vehicle import Vehicle

FIRST_EDITION = 1  # of release 0.1.0, whose files name none


def edition(vehicle: Vehicle) -> int:
    """The one that last changed this vehicle's loads. Any change of the loads needs a new one."""
    blades = zip(vehicle.tree.wings, root_gaps(vehicle.tree), strict=True)
    changed = any(
        blade.whole.polar == "revolving" or seal(blade.whole, gap) for blade, gap in blades
    )
    return 2 if changed else FIRST_EDITION
