"""Dynamics models: their speed beside the physics, and whether they end flights in time.

`python benchmarks/dynamics.py CHECKPOINT` measures a model of your own.
"""

import sys

import numpy as np

import flapenv
import surrogates
from flapenv.evaluation.evaluate import step_cost
from flapenv.evaluation.feedback import trials
from flapenv.learned.shipped import DYNAMICS, locate
from flapenv.make import VectorEnv

FLIGHTS, BEATS = 256, 8
LARGE = (
    0.2  # of the true airspeed plus a tenth of the tip speed: an error of velocity that is large
)


class Thrown(flapenv.Task):
    """Nothing ends it but the model."""

    def reward(self, state):
        return 0.0

    def observe(self, state):
        return state.velocity


def speeds(trial):
    """The best of three rounds, since both must meet the same machine."""
    keywords = trial.shared | {"task": trial.task, "wind": None}
    for count in (4096, None):
        rounds = [
            [step_cost(count, 0.05, **keywords, **own) for own in trial.physics.values()]
            for _ in range(3)
        ]
        physics, model = np.min(rounds, axis=0)
        yield f"{count or 1}_physics_us", physics
        yield f"{count or 1}_model_us", model


def leaving(trial):
    """Thrown ever harder, into ever stronger gusts, on constant random actions."""
    vehicle, random = trial.shared["vehicle"], np.random.default_rng(0)
    ways = random.normal(size=(2, FLIGHTS, 3)) * random.uniform(0, 1, (2, FLIGHTS, 1))
    start = {
        "velocity": 0.5 * vehicle.tip_speed * ways[0] + [vehicle.stroke.speed, 0, 0],
        "angular_velocity": 2 * vehicle.stroke.frequency * ways[1],
    }
    keywords = trial.shared | {"duration": BEATS / vehicle.stroke.frequency}
    keywords |= {"wind": {"gust_speed": 6.0, "gust_interval": 0.5}, "autoreset_mode": "disabled"}
    cores = [VectorEnv(Thrown, FLIGHTS, **keywords, **own).core for own in trial.physics.values()]
    actions = random.uniform(-0.7, 0.7, (FLIGHTS, len(cores[0].engine.action_names)))
    for core in cores:
        core.reset(core.everyone, np.arange(FLIGHTS), start)
    misled = np.zeros(FLIGHTS, bool)
    while not cores[0].ended.all():
        for core in cores:
            core.step(actions)
        truth, model = (core.engine.state() for core in cores)
        scale = np.linalg.norm(truth.velocity - truth.wind, axis=1) + vehicle.tip_speed / 10
        error = np.linalg.norm(model.velocity - truth.velocity, axis=1)
        misled |= (model.clock == truth.clock) & ~(error < LARGE * scale)
    ended = cores[1].runner.end_names[cores[1].engine.end] == "out_of_range"
    yield "left_the_data", (ended | misled).sum()
    yield "ended_in_time", (ended & ~misled).sum()


def measure(names=DYNAMICS) -> dict[str, float]:
    result = {}
    for name in names:
        model = surrogates.load_any(locate("surrogate", name, DYNAMICS))
        for trial in trials(model, "blade-element", 0):
            free = trial.shared["mount"] in (None, "free")
            found = [*speeds(trial), *(leaving(trial) if free else ())]
            result |= {f"{name} {trial.task} {key}": value for key, value in found}
    return result


if __name__ == "__main__":
    for key, value in measure(sys.argv[1:] or DYNAMICS).items():
        print(f"{key:64} {value:10.2f}")
