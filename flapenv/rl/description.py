"""What a new policy for an env reads and gives, and the action that it begins with."""

import math
import warnings

import numpy as np

from flapenv.arrays import Singles
from flapenv.control.flying import tolerance
from flapenv.engine.trim import CannotFly, trim
from flapenv.envs.core import BatchedEnv
from flapenv.rl.recipes import Recipe
from flapenv.tasks.attitude import Attitude
from flapenv.tasks.flight import Flight
from flapenv.tasks.signals import SignalTask
from flapenv.tasks.traceable import is_traceable
from flapenv.vehicles.topology import mirror_halves
from surrogates.stepwise.policy import PolicyDescription

ERROR_MEMORY_BEATS = 20


def trimmed_action(core: BatchedEnv) -> Singles:
    """The "wingbeat" action that a policy begins with. On a mount it is the nominal stroke."""
    vehicle = core.engine.vehicles[0]
    if core.engine.mount == "free":
        speed = core.task.speed(vehicle) if isinstance(core.task, Flight) else None
        try:
            return trim(vehicle, speed, load_surrogate=core.engine.backend.load_surrogate).action
        except CannotFly as error:
            warnings.warn(f"learning starts from the nominal stroke: {error}", stacklevel=2)
    return np.zeros(len(vehicle.tree.topology.action_names("wingbeat")), np.float32)


def describe_policy(core: BatchedEnv, recipe: Recipe) -> PolicyDescription:
    engine = core.engine
    vehicle = engine.vehicles[0]
    names = core.observation_names
    unit = 1 / tolerance(core)
    # What an observation means is known only while the task keeps its built-in `observe`.
    known_task = core.task if is_traceable(core.task, "observe") else None
    remembered = len(core.evaluator.observation_names)
    errors: list[dict[str, float]] = []  # each is a weighted sum of observations
    if isinstance(known_task, Flight):
        errors = [{name: unit} for name in names if name.startswith("position_error")]
        remembered = names.index("specific_force_z") + 1
    if isinstance(known_task, Attitude):
        # The fading sums of these are the two halves of a complementary filter.
        spin = math.sqrt(9.81 / vehicle.wing.length)
        errors = [{f"angular_velocity_{axis}": 1 / spin} for axis in "xyz"]
        errors += [{f"specific_force_{axis}": 0.5 / 9.81} for axis in "xy"]
    if isinstance(known_task, SignalTask):
        signal, reference = names[remembered - 2 : remembered]
        errors = [{signal: unit, reference: -unit}]
    beat_steps = 1 / (vehicle.stroke.frequency * core.dt)
    # Noise on the angles never discovers flapping. A wing mounted in a headwind needs none.
    must_flap = engine.action == "angles" and not (engine.mount == "fixed" and vehicle.stroke.speed)
    # These tasks observe nothing sideways, so a roll could never be corrected.
    mirrored = isinstance(known_task, SignalTask) and vehicle.tree.symmetric
    halves = mirror_halves(vehicle.tree.topology.mirror_actions(engine.action), 1)
    return PolicyDescription(
        algorithm=recipe.algorithm,
        width=recipe.width,
        sample_period=engine.sample_period,
        step_samples=core.step_samples,
        vehicle=vehicle.model_dump(mode="json"),
        config=core.config,
        observations=names,
        actions=engine.action_names,
        remembered=remembered,
        errors=tuple(errors),
        error_memory_steps=max(1.0, ERROR_MEMORY_BEATS * beat_steps),
        mirrored=mirrored and halves.tolist(),
        carrier=vehicle.tree.stroke_actions().tolist() if must_flap else None,
        beat_steps=beat_steps,
    )
