"""The controllers under which a surrogate is judged. `collect --explore` flies none of them."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from flapenv.controllers import controller
from flapenv.envs.core import Core
from flapenv.learned.shipped import POLICIES
from flapenv.tasks.flight import Flight

CLASSIC_GAINS = (1.0, 0.3, 0.1)
SWING_GAINS = (0.1, 0.3)


class Case(NamedTuple):
    name: str
    pilot: Callable[[Any], Any]  # from an env to its controller
    env: dict[str, Any]  # keywords that it adds to the env's
    steers: bool = True  # whether it is a controller, and not a fixed command


class Swing:
    """For any vehicle that follows a signal: the nominal stroke, larger where the signal is low.

    With `size` 0 the wings stand still.
    """

    def __init__(self, core: Core, gain: float, size: float = 1.0) -> None:
        engine, vehicle = core.engine, core.engine.vehicles[0]
        self._core, self._size, self._error = core, size, np.zeros(core.size)
        self._gain = gain / (2 * (core.task.tolerance(vehicle) or 1.0))
        self._column = len(core.runner.observation_names) - 2  # the signal, then its reference
        self._keep = math.exp(-core.dt * vehicle.stroke.frequency)
        self._beat = engine.sample_rate / vehicle.stroke.frequency
        self._carrier = vehicle.tree.stroke_actions()
        sizes = ("amplitude", "voltage_amplitude", "throttle")
        self._larger = np.array([name.startswith(sizes) for name in engine.action_names])

    def __call__(self, observations: Any) -> Any:
        core = self._core
        if self._gain:
            signal, wanted = observations[:, self._column : self._column + 2].T
            self._error += (1 - self._keep) * (wanted - signal - self._error)
        change = (self._gain * self._error).clip(-0.5, 0.5)[:, None]
        if core.engine.action == "wingbeat":
            return (2 * change + self._size - 1) * self._larger
        phase = math.tau / self._beat * (core.engine.clock + core.step_samples)
        swing = np.column_stack([np.sin(phase), np.cos(phase)]) @ self._carrier[1:]
        return self._carrier[0] + self._size * (1 + change) * swing


def cases(env: Any) -> list[Case]:
    """Those that can fly this env, the first being the one whose delay margin is compared."""
    core = env.core
    beat_ms, found = 1000 / core.engine.vehicles[0].stroke.frequency, []

    def offer(name: str, source: str, keywords: dict[str, Any], **options: Any) -> None:
        with contextlib.suppress(ValueError):  # it is made for another vehicle or task
            controller(source, env, **options)
            found.append(Case(name, lambda env: controller(source, env, **options), keywords))

    late = {"loop": {"sensor_delay_ms": 0.1 * beat_ms, "actuator_delay_ms": 0.15 * beat_ms}}
    if isinstance(core.task, Flight):
        for gain in CLASSIC_GAINS:
            offer(f"classic, gain {gain:g}", "classic", {}, gain=gain)
        offer("classic, a quarter of a beat late", "classic", late, gain=CLASSIC_GAINS[1])
        finer = {"control_rate": core.engine.sample_rate / max(1, core.step_samples // 2)}
        offer("classic, at twice the rate", "classic", finer)
        for name in POLICIES:
            if name.removeprefix("ppo-") in core.config["id"].lower():
                offer(name, name, {})
    else:
        offer("inverse", "inverse", {})
        offer("inverse, a quarter of a beat late", "inverse", late)
        for gain in SWING_GAINS:
            swing = lambda env, gain=gain: Swing(env.core, gain)  # noqa: E731
            found.append(Case(f"stroke size, gain {gain:g}", swing, {}))
    found.append(Case("nominal stroke", lambda env: Swing(env.core, 0), {}, steers=False))
    return [*found, Case("idle wings", lambda env: Swing(env.core, 0, 0), {}, steers=False)]
