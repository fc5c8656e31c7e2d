"""Fly a predictor's model by the midpoint rule, at little more than half the usual cost.

A predictor flies through the whole delay at every step, which is most of a timing study's work. The
midpoint rule asks for the rates twice in a physics step, where the engine's own asks four times. It
does not suit every vehicle, such as one whose wings strike their stops, so each has a trial first.
"""

import functools

import numpy as np

from flapenv.aero.ground import FAR
from flapenv.arrays import Floats, Indices, Mask
from flapenv.control.regulator import costly_errors, own_time
from flapenv.engine.backend import BladeElements
from flapenv.engine.batch import Engine
from flapenv.engine.schedule import ISSUE, Repeat, Schedule, optional
from flapenv.vehicles.vehicle import Vehicle

# Our choices. So many vehicles hold random actions of up to this size, for so long in `own_time`.
TRIALS, TRIAL_ACTION, TRIAL_TIME = 16, 0.3, 2.0
TOLERANCE = 0.05  # of the regulator's `costly_errors`, by which any of them may stray
# The engine's first stage goes half a step, and its third a whole one from the same start.
_MIDPOINT = Schedule("stage_0", "rates", "stage_2")


class CoarseFlight:
    """Flies those of a model's vehicles that pass the trial. It measures and judges nothing.

    Attributes:
        suits: Which vehicles those are. There are none unless the model flies the blade elements.
    """

    def __init__(self, model: Engine) -> None:
        self._model = model
        self.suits: Mask = np.zeros(model.size, bool)
        if (type(model.backend), model.action, model.mount) == (BladeElements, "wingbeat", "free"):
            errors = model.per_vehicle(lambda vehicle: trial_error(vehicle, model.sample_rate))
            self.suits = errors < TOLERANCE
        self._samples = _samples(model)

    def fly_to(self, samples: Indices) -> None:
        """Fly under the queued actions to these samples. The other vehicles stay where they are."""
        model = self._model
        stops = np.where(self.suits, samples, model.clock)
        count = int((stops - model.clock).max())
        if count > 0:
            model.set("stop", stops)
            model.run(self._samples, samples=count)


@functools.lru_cache(maxsize=256)
def trial_error(vehicle: Vehicle, sample_rate: float) -> float:
    """How far the midpoint rule strays from the engine's own flight, at worst, in costly errors."""
    engine = Engine([vehicle] * TRIALS, sample_rate=sample_rate, threads=1)
    everyone = np.ones(TRIALS, bool)
    engine.restart(everyone)
    engine.set("velocity", [vehicle.stroke.speed, 0, 0])
    engine.launch(everyone)
    shape = (TRIALS, len(engine.action_names))
    engine.set("action", np.random.default_rng(0).uniform(-TRIAL_ACTION, TRIAL_ACTION, shape))
    count = round(TRIAL_TIME * own_time(vehicle) * sample_rate)
    engine.set("stop", count)
    start = engine.save()
    engine.fly(count)
    exact = _body(engine)
    engine.restore(start)
    engine.run(_samples(engine), samples=count)
    return float(np.abs((_body(engine) - exact) / costly_errors(vehicle)).max())


def _samples(engine: Engine) -> Repeat:
    later_steps = [Schedule("rates", _MIDPOINT)] * (int(engine.get("substeps").max()) - 1)
    near_floor = (engine.get("floor") > -FAR).any()  # the ground effect is among the measurements
    return Repeat(ISSUE, _MIDPOINT, *later_steps, "tick", "rates", optional(near_floor, "measure"))


def _body(engine: Engine) -> Floats:
    state = engine.state()
    parts = [state.position, state.velocity, state.rotation, state.angular_velocity]
    return np.hstack(parts, dtype=float)
