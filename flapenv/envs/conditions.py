"""Draw each episode's wind and vehicle."""

import functools

import numpy as np

from flapenv.arrays import Indices
from flapenv.engine import wind as air
from flapenv.engine.batch import Engine
from flapenv.envs.options import Randomization, Uncertainty, Wind
from flapenv.envs.uncertain import draw_parameters
from flapenv.envs.varied import Variety, make_stiffest
from flapenv.tasks.chance import Seeds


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
        self._variety = None
        if isinstance(randomize, Uncertainty):
            drawn = draw_parameters(engine, randomize, functools.partial(make_stiffest, randomize))
            self._variety = Variety(engine, randomize.factors(), drawn)
        elif randomize != Randomization():
            self._variety = Variety(engine, randomize.factors())
        # At a restart, and so only in the blocks that hold a new episode.
        engine.define(
            conditions=("derive",) * bool(self._variety) + ("start_wind",) * self._unsteady
        )

    def draw(self, envs: Indices, seeds: Seeds) -> None:
        """For envs that are about to be restarted."""
        engine, wind = self._engine, self._wind
        if self._unsteady:
            setting = (wind.random, wind.turbulence, wind.length_scale)
            places = (engine.blocks, engine.origins, envs)
            air.draw(*places, seeds, self.steady, self._airspeed, setting)
        if self._variety:
            self._variety.draw(envs, seeds)
