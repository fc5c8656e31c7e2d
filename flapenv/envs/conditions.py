"""Draw each episode's wind and vehicle."""

import functools

import numpy as np
from numpy.typing import NDArray

from flapenv import noise, streams
from flapenv.aero.strips import STRIPS
from flapenv.engine import wind as air
from flapenv.engine.batch import Engine
from flapenv.engine.layout import Block, Indices
from flapenv.engine.memory import Memory
from flapenv.envs.options import Randomization, Uncertainty, Wind
from flapenv.envs.uncertain import DRAWS, draw_parameters
from flapenv.tasks.chance import Random, Seeds

MASS, INERTIA, SERVO, DENSITY, DAMAGE = range(5)
_DRAWN = ("mass", "density", "inertia", "gains", "stop_stiffness", "max_torque", "strips")


class Conditions:
    def __init__(self, engine: Engine, wind: Wind, randomize: Randomization) -> None:
        self._engine, self._wind = engine, wind
        speed = engine.per_vehicle(lambda vehicle: vehicle.stroke.speed)
        self._airspeed = speed * (engine.mount == "free")
        self.steady = np.outer(self._airspeed - speed, [1.0, 0.0, 0.0])
        if wind.steady is not None:
            self.steady[:] = wind.steady
        engine.set("mean_wind", self.steady)
        rate = engine.sample_rate
        gusts = (wind.gust_speed, wind.gust_duration * rate, wind.gust_interval * rate)
        engine.set("gust_setting", gusts)
        engine.define(wind=("blow",) * bool(wind.gust_speed or wind.turbulence))
        self._unsteady = bool(wind.random or wind.gust_speed or wind.turbulence)
        self._ranges = randomize.factors()
        self._nominal = _nominal(engine) if randomize != Randomization() else None
        self._drawn: dict[str, Block] = {}
        if isinstance(randomize, Uncertainty):
            stiffen = functools.partial(make_stiffest, randomize)
            self._drawn = draw_parameters(engine, randomize, stiffen)

    def draw(self, envs: Indices, seeds: Seeds) -> None:
        engine, wind = self._engine, self._wind
        if self._unsteady:
            setting = (wind.random, wind.turbulence, wind.length_scale)
            places = (engine.blocks, engine.origins[envs], noise.scrambled(seeds, streams.WIND))
            air.draw(*places, self.steady[envs], self._airspeed[envs], setting)
        if self._nominal is not None:
            if self._drawn:
                chosen = noise.scrambled(seeds, streams.UNCERTAINTY) % DRAWS
                for name, values in self._drawn.items():
                    if name in self._nominal:
                        self._nominal[name][envs] = values[chosen]
                    else:
                        engine.set(name, values[chosen], envs)
            _draw_vehicles(engine, self._nominal, envs, seeds, self._ranges)


def make_stiffest(randomize: Randomization, memory: Memory) -> None:
    """Turn these vehicles into the fastest-moving ones that can be drawn, to size the step by."""
    if randomize != Randomization():
        extreme = randomize.factors()[range(5), [0, 0, 1, 1, 1]]
        envs = np.arange(memory.size)
        _draw_vehicles(memory, _nominal(memory), envs, envs, np.column_stack([extreme, extreme]))


def _nominal(memory: Memory) -> dict[str, Block]:
    return {name: memory.get(name) for name in _DRAWN}


def _draw_vehicles(
    memory: Memory,
    nominal: dict[str, Block],
    envs: Indices,
    seeds: Seeds,
    ranges: NDArray[np.float64],
) -> None:
    form, own = memory.layout.form, {name: values[envs] for name, values in nominal.items()}
    drives, wings = len(form.drives), len(form.wings)
    which = [MASS, DENSITY, *[INERTIA] * 3, *[SERVO] * (2 * drives), DAMAGE]
    random = Random(seeds, streams.VEHICLE)
    factors = random.uniform(ranges[which, 0], ranges[which, 1], len(which))
    own["mass"][:, 0] *= factors[:, 0]
    own["density"] *= factors[:, 1]
    roots = np.sqrt(factors[:, 2:5])  # so that the tensor stays that of a body
    own["inertia"][:, 0] *= (roots[:, :, None] * roots[:, None]).reshape(-1, 9)
    own["gains"] *= factors[:, 5 : 5 + drives, None]
    own["stop_stiffness"][:, form.drives] *= factors[:, 5 : 5 + drives]
    own["max_torque"] *= factors[:, 5 + drives : -1]
    if ranges[DAMAGE, 0] < 1:
        # One wing loses area from its tip. The membrane is light, so its mass stays.
        rows, damaged = np.arange(len(envs)), random.uniform(0, wings).astype(int)
        areas = own["strips"][rows, damaged, STRIPS : 2 * STRIPS]
        kept = factors[:, -1:] * areas.sum(axis=1, keepdims=True) - (areas.cumsum(axis=1) - areas)
        own["strips"][rows, damaged, STRIPS : 2 * STRIPS] = kept.clip(0, areas)
    for name, values in own.items():
        memory.set(name, values, envs)
