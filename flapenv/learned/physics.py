"""Choose what flies a batch: which engine, and which aerodynamics or trained model."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from flapenv import checks
from flapenv.aero.protocol import resolve
from flapenv.engine.batch import Engine
from flapenv.engine.state import State
from flapenv.engine.stepper import Stepper
from flapenv.envs.core import Core
from flapenv.envs.loop.settings import Loop
from flapenv.envs.options import Randomization, Uncertainty, Wind
from flapenv.learned.shipped import SURROGATES, locate
from flapenv.learned.standing_in import StandIn, Use
from flapenv.tasks.base import Task
from flapenv.tasks.signals import Acquisition
from flapenv.tasks.traced import TracedRunner
from flapenv.vehicles.placeholder import require_airframe

ENGINES = ("fast", "mujoco")
Source = str | PathLike[str] | None
Surrogate = Any  # a name, a checkpoint's folder, a loaded checkpoint, a user's module, or None


class Physics:
    """MuJoCo and Torch are imported only if they are asked for."""

    def __init__(
        self, engine: str, aero: object, surrogate: Surrogate, scene: Source, ground: float | None
    ) -> None:
        self._mujoco = checks.one_of("engine", engine, ENGINES) == "mujoco"
        if scene is not None and not self._mujoco:
            raise ValueError('a scene needs engine="mujoco"')
        self._aero, self._source, self._ground = aero, surrogate, ground
        self._scene = None if scene is None else Path(scene).absolute()
        self._own_aero = not (isinstance(aero, str) and aero == "blade-element")
        self._checkpoint: Any = None
        self._loads: Any = None
        self.trained_vehicle: dict[str, Any] | None = None
        self.trained_mount: str | None = None
        self._dynamics: Any = None
        self._logged: Any = None
        self._module: Any = None  # a user's own
        self._gusts = False
        if surrogate is not None:
            self._open(surrogate)

    def _open(self, surrogate: Any) -> None:
        import surrogates
        from surrogates.stepwise.base import Stepwise

        model = surrogate
        if isinstance(surrogate, str | PathLike):
            model = surrogates.load_any(locate("surrogate", surrogate, SURROGATES))
        else:
            self._source = f"this {type(surrogate).__name__}"
        if not isinstance(model, surrogates.Checkpoint | Stepwise):
            from flapenv.learned.dynamics.own import checked

            self._module = checked(model)
            return
        self.trained_vehicle = model.description.vehicle
        if isinstance(model, surrogates.Checkpoint):
            self._checkpoint, self.trained_mount = model, (model.config or {}).get("mount")
        elif model.description.kind == "loads":
            self._loads = model
        elif model.description.kind == "dynamics":
            self._dynamics = model
        elif model.description.kind == "logged dynamics":
            self._logged = model
        else:
            raise ValueError(
                f"{self._source} is a {model.description.kind} model, not one of a vehicle's "
                "loads or dynamics: give a controller to flapenv.controller"
            )

    def check(self, task: type[Task], mount: str, wind: Wind, randomize: Randomization) -> None:
        """Refuse what the chosen model would silently ignore."""
        if isinstance(randomize, Uncertainty) and (
            self._mujoco or self._own_aero or self.trained_vehicle or self._module is not None
        ):
            raise ValueError(
                "only the fast engine on its blade elements can follow randomize's parameters"
            )
        if self._own_aero and randomize.wing_damage:
            raise ValueError("an aero plug-in cannot see wing_damage: leave it out of randomize=")
        if self._loads is not None and self._own_aero:
            raise ValueError("aero= and a load surrogate both supply the loads: give one of them")
        if (
            self._loads is not None
            and randomize.wing_damage
            and not self._loads.description.residual
        ):
            raise ValueError("only a residual load model sees wing_damage: leave it out")
        self._gusts = bool(wind.gust_speed or wind.turbulence)
        unseen = {"engine": self._mujoco, "aero": self._own_aero}
        if self._dynamics is not None:
            from flapenv.learned.dynamics.conditions import check_conditions

            check_conditions(self._dynamics.description, str(self._source), mount, wind, randomize)
        elif self._module is not None:
            unseen["randomize"] = randomize != Randomization()
        elif self._logged is not None:
            from flapenv.learned.logged import check_task

            check_task(self._logged, str(self._source), task)
            unseen |= {"mount": mount != "free", "randomize": randomize != Randomization()}
        elif self._checkpoint is None:
            return
        elif not issubclass(task, Acquisition) or task.__module__ != Acquisition.__module__:
            raise ValueError(
                "a forward model forecasts only what FlapKAD-v0 observes: use that env, or a "
                "model from train --task dynamics"
            )
        else:
            unseen |= {
                "ground": self._ground is not None,
                "mount": self.trained_mount not in (None, mount),
                "wind": wind != Wind(),
                "randomize": randomize != Randomization(),
            }
        if names := [name for name, given in unseen.items() if given]:
            raise ValueError(
                f"this surrogate replaces all the physics, so it cannot follow {names[0]}="
            )

    def settings(self, given: Mapping[str, Any], loops: Sequence[Loop]) -> dict[str, Any]:
        """Those that follow from the model. A user has `given` the others, or left them None."""
        if self._logged is None:
            return {}
        from flapenv.learned.logged import settings

        return settings(self._logged, str(self._source), given, loops)

    def equip(self, core: Core) -> None:
        """Make this what flies the batch."""
        engine, use = core.engine, Use(self._gusts)
        if (self._dynamics, self._module) != (None, None) and isinstance(core.runner, TracedRunner):
            judged = set[str]()
            noted = State(engine.layout, lambda name: (judged.add(name), engine.get(name))[1])  # type: ignore[func-returns-value]
            core.task.end(noted), core.task.error(noted)
            use = use._replace(judged=frozenset(judged))
        engine.stepper = stepper = self.stepper(engine, use)
        if not isinstance(stepper, StandIn):
            return
        if missing := sorted(stepper.absent & (core.runner.observed | use.judged)):
            raise ValueError(f"{self._source} does not give {missing[0]}, which this task needs")
        if core.sight:
            core.sight.memory.layout = stepper.hide(core.sight.memory.layout)

    def stepper(self, engine: Engine, use: Use) -> Stepper | None:
        body = None
        if self._logged is not None:
            from flapenv.learned.logged import LoggedFlight

            return LoggedFlight(engine, self._logged, str(self._source), use.guarded)
        require_airframe(engine.designs[0], "flight without the robot's own model as surrogate=")
        if self._dynamics is not None:
            from flapenv.learned.dynamics.stepper import LearnedDynamics
            from flapenv.learned.origins import require_same_vehicle

            require_same_vehicle(self._dynamics.description, engine, str(self._source))
            return LearnedDynamics(engine, self._dynamics, use)
        if self._module is not None:
            from flapenv.learned.dynamics.own import OwnDynamics

            return OwnDynamics(engine, self._module, use)
        if self._checkpoint is not None:
            from flapenv.learned.forward import ForwardDynamics

            return ForwardDynamics(engine, self._checkpoint, str(self._source), use)
        if self._mujoco:
            from flapenv.engine.mujoco.stepper import MujocoStepper
            from flapenv.engine.mujoco.world import World

            body = MujocoStepper(engine, World(self._ground, self._scene))
        if self._loads is not None:
            from flapenv.learned.loads import LearnedLoads

            return LearnedLoads(engine, self._loads, str(self._source), body)
        if not self._own_aero:
            return body
        from flapenv.engine.coupling import Coupling

        vehicle = engine.vehicles[0]
        beat = engine.sample_rate / vehicle.stroke.frequency
        model = resolve(self._aero, samples_per_beat=beat, threads=engine.threads)
        assert model is not None
        return Coupling(engine, model, body)
