"""Check that a load model or a control model belongs in the env that it is given to."""

from typing import cast

from flapenv.engine.batch import Engine
from flapenv.learned.checkpoints import require_match
from flapenv.vehicles.files import load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from surrogates.checkpoint import Checkpoint
from surrogates.stepwise.base import StepwiseDescription


def require_same_vehicle(origin: StepwiseDescription, engine: Engine, source: str) -> None:
    require_match(cast(Checkpoint, origin), engine, source)  # it reads only what the two share


def require_same_shape(origin: StepwiseDescription, engine: Engine, source: str) -> None:
    """Aerodynamic loads do not depend on masses or servos, so those may differ."""
    trained = load_vehicle(origin.vehicle)
    for design in engine.designs:
        if parts := shape_differences(trained, design):
            raise ValueError(
                f"{source} holds the loads of the vehicle {trained.name!r}, from which this env's "
                f"{design.name!r} differs in its {', '.join(parts)}"
            )
    require_same_vehicle(origin.model_copy(update={"vehicle": None}), engine, source)


def shape_differences(first: Vehicle, second: Vehicle) -> list[str]:
    def parts(vehicle: Vehicle) -> dict[str, object]:
        return {
            "wing": vehicle.wing.model_dump(exclude={"mass", "center_of_mass", "inertia"}),
            "surfaces": vehicle.surfaces,
            "other parts": (vehicle.wings, vehicle.links),
            "air's viscosity": vehicle.air.kinematic_viscosity,
        }

    return [name for name, part in parts(first).items() if part != parts(second)[name]]
