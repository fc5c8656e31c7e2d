"""The controllers under which a surrogate is judged. `collect --explore` flies none of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flapenv.arrays import Floats, Singles
from flapenv.control.flying import Act
from flapenv.controllers import controller
from flapenv.datasets.programs import stroke_program
from flapenv.learned.kinds import Model
from flapenv.learned.shipped import POLICIES
from flapenv.make import VectorEnv
from flapenv.tasks.flight import Flight
from flapenv.vehicles.topology import Topology

CLASSIC_GAINS = (1.0, 0.3, 0.1)
STROKE_SIZE_GAINS = (0.1, 0.3)


class ControlCase(NamedTuple):
    """One way to fly an env."""

    name: str
    make_controller: Callable[[VectorEnv], Act]
    env: dict[str, Any]  # keywords that it adds to the env's
    steers: bool = True  # whether it is a controller, and not a fixed command


class StrokeSizeController:
    """Follows a signal on any vehicle, by a nominal stroke that is larger where the signal is low.

    With `size` 0 the wings stand still.
    """

    def __init__(self, env: VectorEnv, gain: float, size: float = 1.0) -> None:
        core = env.core
        vehicle = env.vehicle
        self._core = core
        self._size = size
        self._gain = gain / (2 * (core.task.tolerance(vehicle) or 1.0))
        self._mean_error = np.zeros(core.size)  # over about a wingbeat
        self._memory = math.exp(-core.dt * vehicle.stroke.frequency)
        self._signal_column = len(core.evaluator.observation_names) - 2  # its reference follows it
        self._beat_samples = core.engine.sample_rate / vehicle.stroke.frequency
        self._carrier = vehicle.tree.stroke_actions()  # the mean, then the sine's and the cosine's
        self._enlarging = enlarging_action(core.engine.layout.topology)

    def __call__(self, observations: Singles) -> Floats:
        core = self._core
        if self._gain:
            signal, wanted = observations[:, self._signal_column : self._signal_column + 2].T
            self._mean_error += (1 - self._memory) * (wanted - signal - self._mean_error)
        change = (self._gain * self._mean_error).clip(-0.5, 0.5)[:, None]
        if core.engine.action == "wingbeat":
            return np.asarray((2 * change + self._size - 1) * self._enlarging)
        phase = math.tau / self._beat_samples * (core.engine.clock + core.step_samples)
        swing = np.column_stack([np.sin(phase), np.cos(phase)]) @ self._carrier[1:]
        return np.asarray(self._carrier[0] + self._size * (1 + change) * swing)


def enlarging_action(tree: Topology) -> Floats:
    """The "wingbeat" action that comes nearest to enlarging every stroke, and to nothing else.

    A robot's own inputs have any names, so it is found through their mixer.
    """
    sizes = ("amplitude", "voltage_amplitude", "throttle")
    wanted = np.array([name.startswith(sizes) for name in tree.setting_names], float)
    return np.asarray(np.linalg.pinv(tree.mixer()) @ wanted)


class StrokePlayer:
    """Flies open loop, on the wing commands that `collect` would give each episode's seed."""

    def __init__(self, env: VectorEnv, asymmetric: bool) -> None:
        self._core = env.core
        self._vehicle = env.vehicle
        self._asymmetric = asymmetric

    def reset(self) -> None:
        core = self._core
        time = np.arange(core.sample_limit + 1, dtype=float) * core.engine.sample_period
        angles = stroke_program(self._vehicle, time, core.seeds, self._asymmetric)
        self._actions = self._vehicle.tree.scale_angles(angles).astype(np.float32)

    def __call__(self, _: Singles) -> Singles:
        core = self._core
        row = min(core.engine.clock.max() + core.step_samples, core.sample_limit)
        return self._actions[:, row]


def open_loop(asymmetric: bool) -> ControlCase:
    """The case for an env with "angles" actions."""
    return ControlCase("open loop", partial(StrokePlayer, asymmetric=asymmetric), {}, steers=False)


def cases(env: VectorEnv, load_model: Model | None = None) -> list[ControlCase]:
    """Those that can fly this env. The first is the one whose delay margin is compared.

    The classic controller is designed on `load_model`, if there is one, wherever it then flies.
    """
    core = env.core
    beat_ms = 1000 / env.vehicle.stroke.frequency
    late = {"loop": {"sensor_delay_ms": 0.1 * beat_ms, "actuator_delay_ms": 0.15 * beat_ms}}
    if isinstance(core.task, Flight):
        finer = {"control_rate": core.engine.sample_rate / max(1, core.step_samples // 2)}
        classic = partial(named_case, source="classic", surrogate=load_model)
        offered = [classic(f"classic, gain {gain:g}", gain=gain) for gain in CLASSIC_GAINS]
        offered += [
            classic("classic, a quarter of a beat late", env=late, gain=CLASSIC_GAINS[1]),
            classic("classic, at twice the rate", env=finer),
        ]
        task = core.config["id"].lower()
        offered += [named_case(n, n) for n in POLICIES if n.removeprefix("ppo-") in task]
    else:
        offered = [
            named_case("inverse", "inverse"),
            named_case("inverse, a quarter of a beat late", "inverse", late),
        ]
        offered += [
            ControlCase(f"stroke size, gain {gain:g}", partial(StrokeSizeController, gain=gain), {})
            for gain in STROKE_SIZE_GAINS
        ]
    fixed = [
        ControlCase("nominal stroke", partial(StrokeSizeController, gain=0), {}, steers=False),
        ControlCase("idle wings", partial(StrokeSizeController, gain=0, size=0), {}, steers=False),
    ]
    return [case for case in offered if _can_fly(case, env)] + fixed


def _can_fly(case: ControlCase, env: VectorEnv) -> bool:
    try:
        case.make_controller(env)
    except ValueError:  # it is made for another vehicle or task, or the vehicle has no trim
        return False
    return True


def named_case(
    name: str, source: Any, env: dict[str, Any] | None = None, **options: Any
) -> ControlCase:
    """The case of a controller that `flapenv.controller` makes from `source` and `options`."""
    return ControlCase(name, partial(controller, source, **options), env or {})
