"""The env as a recipe's learner sees it: a policy's features, and a shaped reward."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from flapenv.control.flying import tolerance
from flapenv.engine.ends import End
from flapenv.engine.trim import CannotFly, trim
from flapenv.envs.core import Core
from flapenv.rl.recipes import Recipe, built_in
from flapenv.rl.vec_env import FlapVecEnv
from flapenv.tasks import scales
from flapenv.tasks.attitude import Attitude
from flapenv.tasks.flight import Flight
from flapenv.tasks.running import END, ERROR
from flapenv.tasks.signals import SignalTask
from flapenv.vehicles.tree import mirror_halves
from surrogates.stepwise.policy import CLIP, PolicyDescription, PolicyNetwork

ERROR_MEMORY_BEATS = 20
SMALLEST_SPREAD = 0.01  # of a feature: one that never varied in training is not blown up later
SHORTEST_EPISODE = 0.1  # of the task's
GREATEST_MISS = 5.0  # tolerances: a larger error costs no more
VALUE_SCALE = 4.0  # the value of a perfect flight


def trimmed_action(core: Core) -> NDArray[np.float32]:
    """The "wingbeat" action that a policy begins with. On a mount it is the nominal stroke."""
    task, vehicle = core.task, core.engine.vehicles[0]
    if core.engine.mount == "free":
        try:
            return trim(vehicle, task.speed(vehicle) if isinstance(task, Flight) else None).action
        except CannotFly as error:
            warnings.warn(f"learning starts from the nominal stroke: {error}", stacklevel=2)
    return np.zeros(len(vehicle.tree.form.action_names("wingbeat")), np.float32)


def describe_policy(core: Core, recipe: Recipe) -> PolicyDescription:
    engine, names, unit = core.engine, core.observation_names, 1 / tolerance(core)
    known, remembered = built_in(core.task, "observe"), len(core.runner.observation_names)
    errors: list[dict[str, float]] = []
    if known and isinstance(core.task, Flight):
        errors = [{name: unit} for name in names if name.startswith("position_error")]
        remembered = names.index("specific_force_z") + 1
    if known and isinstance(core.task, Attitude):
        # The fading sums of these are the two halves of a complementary filter.
        spin = math.sqrt(9.81 / engine.vehicles[0].wing.length)
        errors = [{f"angular_velocity_{axis}": 1 / spin} for axis in "xyz"]
        errors += [{f"specific_force_{axis}": 0.5 / 9.81} for axis in "xy"]
    if signal := known and isinstance(core.task, SignalTask):
        # The last two observations are the signal and its reference.
        errors = [{names[remembered - 2]: unit, names[remembered - 1]: -unit}]
    vehicle = engine.vehicles[0]
    beat_steps = 1 / (vehicle.stroke.frequency * core.dt)
    # Noise on the angles never discovers flapping. A wing mounted in a headwind needs none.
    must_flap = engine.action == "angles" and not (engine.mount == "fixed" and vehicle.stroke.speed)
    # These tasks observe nothing sideways, so a roll could never be corrected.
    mirrored = signal and vehicle.tree.symmetric
    halves = mirror_halves(vehicle.tree.form.mirror_actions(engine.action), 1)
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


class Practice(VecEnvWrapper):
    """While `adapting`, the policy's normalisation follows the features seen so far."""

    def __init__(self, core: Core, network: PolicyNetwork, recipe: Recipe) -> None:
        self._env, self._network, self._recipe = FlapVecEnv(core), network, recipe
        outputs = network.get_parameter("layers.2.bias").shape
        features = Box(-CLIP, CLIP, (network.size,), np.float32)
        super().__init__(self._env, features, Box(-1.0, 1.0, tuple(outputs), np.float32))
        self.adapting, self.statistics = True, RunningMeanStd(shape=(network.size,))
        length = core.engine.vehicles[0].wing.length
        self._smallest = SMALLEST_SPREAD * min(1.0, float(scales.size(length)))
        self._tolerance, self.own_reward = tolerance(core), not built_in(core.task, "reward")
        self.returns, self._return = RunningMeanStd(1e-30, (1,)), np.zeros(core.size)
        self.returns.var[:] = 0
        self._state = network.blank(core.size)["state"]
        self.centre = np.zeros(outputs)  # the outputs that fly in trim
        if core.engine.action == "wingbeat":
            self.centre = trimmed_action(core) @ np.linalg.pinv(network.description.mix)
        self._last, self._cost = np.tile(self.centre, (core.size, 1)), np.zeros(core.size)
        # Episodes of unequal length, so that every update sees both starts and settled flight.
        shares = np.linspace(1, SHORTEST_EPISODE, core.size)
        steps = np.ceil(shares * core.sample_limit / core.step_samples)
        core.engine.set("sample_limit", np.minimum(steps * core.step_samples, core.sample_limit))

    def statistics_kept(self) -> dict[str, RunningMeanStd]:
        """What a resumed run needs."""
        return {"seen": self.statistics} | ({"returns": self.returns} if self.own_reward else {})

    def reset(self) -> NDArray[np.float32]:
        self._state[:], self._last[:] = 0, self.centre
        observations = self._env.reset()
        self._stored = self._energy()
        return self._see(observations)

    def step_async(self, actions: NDArray[Any]) -> None:
        change, size = np.square([actions - self._last, actions - self.centre]).sum(axis=2)
        self._cost = self._recipe.calm * change + self._recipe.restraint * size
        self._last[:] = actions
        outputs = torch.from_numpy(actions).float()
        self._env.step_async(self._network.to_action(outputs, self._state).numpy())

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, ended, infos = self._env.step_wait()
        network, recipe, scores = self._network, self._recipe, self._env.scores
        if len(envs := np.flatnonzero(ended)):
            last = torch.from_numpy(np.array([infos[n]["terminal_observation"] for n in envs]))
            seen = network.normalise(network.features(last, self._state[envs])[0]).numpy()
            for n, features in zip(envs, seen, strict=True):
                infos[n]["terminal_observation"] = features
            self._state[envs], self._last[envs] = 0, self.centre
        near = recipe.precision / (1 + 2 * scores[:, ERROR] / self._tolerance)
        near *= scores[:, END] <= End.TIME_LIMIT
        shaped = (self._scaled(rewards, ended) if self.own_reward else rewards) + near
        # A cost in proportion to the reward never makes a crash look better than flying on.
        shaped -= abs(shaped) * self._cost / (1 + self._cost)
        # Under a reward that levels off, one great jerk a beat would be cheaper than a ripple.
        miss = np.square(np.minimum(scores[:, ERROR] / self._tolerance, GREATEST_MISS))
        shaped -= recipe.strictness * miss**2 / (1 + miss / 4)
        if recipe.momentum:
            before, self._stored = self._stored, self._energy()
            shaped += np.where(ended, 0, recipe.momentum * (self._stored - before))
        shaped *= VALUE_SCALE * (1 - recipe.gamma) / (1 + recipe.precision)
        return self._see(observations), shaped.astype(np.float32), ended, infos

    def _energy(self) -> Any:
        """Airspeed up to the nominal, and height, in shares of that speed.

        Paying for its change tells at once of a stall that lies beyond the horizon.
        """
        engine = self._env.core.engine
        state, vehicle = engine.state(), engine.vehicles[0]
        if not (speed := vehicle.stroke.speed) or engine.mount != "free":
            return 0.0
        airspeed = (state.velocity - state.mean_wind)[:, 0].clip(0, speed)
        return airspeed / speed + vehicle.air.gravity * state.position[:, 2] / speed**2

    def _scaled(self, rewards: Any, ended: Any) -> Any:
        """A user's reward, with returns as large as ours. A shift would change what it asks."""
        gamma = self._recipe.gamma
        self._return = gamma * self._return + rewards
        if self.adapting:
            self.returns.update(self._return[:, None] * (1 - gamma))
        self._return[ended] = 0
        return rewards / (np.sqrt(self.returns.var + self.returns.mean**2) + 1e-30)

    def _see(self, observations: Any) -> NDArray[np.float32]:
        network = self._network
        features, self._state = network.features(torch.from_numpy(observations), self._state)
        if self.adapting:
            self.adapt(features.numpy())
        return network.normalise(features).numpy()

    def adapt(self, features: NDArray[np.float32]) -> None:
        self.statistics.update(features)
        self._network.mean[:] = torch.from_numpy(self.statistics.mean)
        self._network.std[:] = torch.from_numpy(np.sqrt(self.statistics.var + self._smallest**2))
