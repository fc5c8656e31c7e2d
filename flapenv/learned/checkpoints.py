"""Check that a trained model belongs in the env that it is given to."""

import math
from os import PathLike

from flapenv.engine.batch import Engine
from flapenv.vehicles.files import load_vehicle
from surrogates.checkpoint import Checkpoint


def require_match(checkpoint: Checkpoint, engine: Engine, source: str | PathLike[str]) -> None:
    period = checkpoint.sample_period
    if not math.isclose(period, engine.sample_period, rel_tol=1e-6):
        raise ValueError(
            f"{source} was trained at a sample period of {period:.6g} s, and this env's is "
            f"{engine.sample_period:.6g} s: pass sample_rate={1 / period:.9g} and the model's own "
            "vehicle, or train again"
        )
    if checkpoint.vehicle is not None:
        trained = load_vehicle(checkpoint.vehicle)
        for design in engine.designs:
            parts = [
                name for name, part in trained if name != "name" and part != getattr(design, name)
            ]
            if parts:
                raise ValueError(
                    f"{source} was trained on the vehicle {trained.name!r}, from which this env's "
                    f"{design.name!r} differs in its {', '.join(parts)}"
                )


def require_start(checkpoint: Checkpoint, source: str | PathLike[str]) -> None:
    """One that never saw an episode's start errs there by more than the signal's own spread."""
    if not checkpoint.padded:
        raise ValueError(
            f"{source} was trained on whole windows only, as in the benchmark, so it cannot fly an "
            f"episode's first {checkpoint.window} rows: make one that can with flapenv train DATA "
            f"--model {checkpoint.model} --task {checkpoint.task}"
        )
