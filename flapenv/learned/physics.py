"""Choose what flies a batch: which engine, and which aerodynamics or trained model."""

from os import PathLike
from pathlib import Path
from typing import Any

from flapenv import checks
from flapenv.aero.protocol import resolve
from flapenv.engine.batch import Engine
from flapenv.engine.stepper import Stepper
from flapenv.envs.options import Randomization, Wind
from flapenv.learned.shipped import SURROGATES, locate
from flapenv.tasks.base import Task
from flapenv.tasks.signals import Acquisition

ENGINES = ("fast", "mujoco")
Source = str | PathLike[str] | None


class Physics:
    """MuJoCo and Torch are imported only if they are asked for."""

    def __init__(
        self, engine: str, aero: object, surrogate: Source, scene: Source, ground: float | None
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
        if surrogate is not None:
            self._open(locate("surrogate", surrogate, SURROGATES))

    def _open(self, folder: Path) -> None:
        import surrogates

        model = surrogates.load_any(folder)
        self.trained_vehicle = model.description.vehicle
        if isinstance(model, surrogates.Checkpoint):
            self._checkpoint, self.trained_mount = model, (model.config or {}).get("mount")
        elif model.description.kind == "loads":
            self._loads = model
        else:
            raise ValueError(f"{folder} is a controller: give it to flapenv.controller")

    def check(self, task: type[Task], mount: str, wind: Wind, randomize: Randomization) -> None:
        """Refuse what the chosen model would silently ignore."""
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
        if self._checkpoint is None:
            return
        if not issubclass(task, Acquisition) or task.__module__ != Acquisition.__module__:
            raise ValueError(
                "a forward model forecasts only what FlapKAD-v0 observes: use that env"
            )
        unseen = {
            "engine": self._mujoco,
            "aero": self._own_aero,
            "ground": self._ground is not None,
            "mount": self.trained_mount not in (None, mount),
            "wind": wind != Wind(),
            "randomize": randomize != Randomization(),
        }
        if names := [name for name, given in unseen.items() if given]:
            raise ValueError(
                f"a forward surrogate replaces all the physics, so it cannot follow {names[0]}="
            )

    def stepper(self, engine: Engine) -> Stepper | None:
        body = None
        if self._checkpoint is not None:
            from flapenv.learned.forward import ForwardDynamics

            return ForwardDynamics(engine, self._checkpoint, str(self._source))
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
