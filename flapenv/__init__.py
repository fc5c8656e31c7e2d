"""Flapping-wing flight for Gymnasium. Importing this registers the envs; the rest loads on use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from flapenv.aero.lattice.model import VortexLattice as VortexLattice
    from flapenv.aero.protocol import LoadModel as LoadModel
    from flapenv.aero.protocol import Loads as Loads
    from flapenv.aero.protocol import Motion as Motion
    from flapenv.aero.stand import force_stand as force_stand
    from flapenv.control.protocol import Controller as Controller
    from flapenv.controllers import controller as controller
    from flapenv.controllers import with_predictor as with_predictor
    from flapenv.engine.trim import CannotFly as CannotFly
    from flapenv.engine.trim import trim as trim
    from flapenv.envs.loop.settings import Loop as Loop
    from flapenv.envs.options import Randomization as Randomization
    from flapenv.envs.options import Sensors as Sensors
    from flapenv.envs.options import Wind as Wind
    from flapenv.envs.record import Record as Record
    from flapenv.report.video import render as render
    from flapenv.vehicles.files import load_vehicle as load_vehicle
    from flapenv.vehicles.mjcf import to_mjcf as to_mjcf
    from flapenv.vehicles.vehicle import Vehicle as Vehicle
    from flapenv.vehicles.wing import Wing as Wing
    from flapenv.workflows.calibrate import calibrate as calibrate
    from flapenv.workflows.collect import collect as collect
    from flapenv.workflows.demo import demo as demo
    from flapenv.workflows.evaluate import evaluate as evaluate
    from flapenv.workflows.export_onnx import export_onnx as export_onnx
    from flapenv.workflows.importing import import_files as import_files
    from flapenv.workflows.optimize import optimize as optimize
    from flapenv.workflows.rebuild import rebuild as rebuild
    from flapenv.workflows.replay import replay as replay
    from flapenv.workflows.timing import timing_study as timing_study
    from flapenv.workflows.train_control import train_control as train_control
    from flapenv.workflows.train_loads import train_loads as train_loads

_HOMES = {
    "CannotFly": "engine.trim",
    "Controller": "control.protocol",
    "LoadModel": "aero.protocol",
    "Loop": "envs.loop.settings",
    "Loads": "aero.protocol",
    "Motion": "aero.protocol",
    "Randomization": "envs.options",
    "Record": "envs.record",
    "Sensors": "envs.options",
    "Vehicle": "vehicles.vehicle",
    "VortexLattice": "aero.lattice.model",
    "Wind": "envs.options",
    "Wing": "vehicles.wing",
    "calibrate": "workflows.calibrate",
    "collect": "workflows.collect",
    "controller": "controllers",
    "evaluate": "workflows.evaluate",
    "export_onnx": "workflows.export_onnx",
    "rebuild": "workflows.rebuild",
    "train_control": "workflows.train_control",
    "train_loads": "workflows.train_loads",
    "force_stand": "aero.stand",
    "import_files": "workflows.importing",
    "load_vehicle": "vehicles.files",
    "demo": "workflows.demo",
    "optimize": "workflows.optimize",
    "render": "report.video",
    "timing_study": "workflows.timing",
    "with_predictor": "controllers",
    "replay": "workflows.replay",
    "to_mjcf": "vehicles.mjcf",
    "trim": "engine.trim",
}
ENV_IDS = ("FlapKAD-v0", "FlapHover-v0", "FlapCruise-v0", "FlapTrack-v0", "FlapForce-v0")

for _id in ENV_IDS:
    gymnasium.register(
        _id, "flapenv.make:Env", vector_entry_point="flapenv.make:VectorEnv", kwargs={"task": _id}
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flapenv' has no attribute {name!r}")
    return getattr(import_module(f"flapenv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return ["ENV_IDS", *_HOMES]
