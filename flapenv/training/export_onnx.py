"""Write a trained model as one ONNX file that needs nothing of ours to run."""

import contextlib
import io
import json
import logging
from os import PathLike
from pathlib import Path
from typing import Any

import onnx
import torch

from flapenv.learned.kinds import open_model
from flapenv.learned.shipped import POLICIES, SHIPPED
from flaplog.files import new_file, refuse_existing
from surrogates.stepwise.runtime import to_onnx
from surrogates.torch_state import TURN


def export_onnx(
    model: str | PathLike[str], out: str | PathLike[str], *, action: str | None = None
) -> dict[str, Any]:
    """Write `model`, a checkpoint's folder or a shipped name, to the new ONNX file `out`.

    The graph is one step in physical units, for any batch size. Its output `next_state` is the next
    call's `state`, and its metadata holds the checkpoint's description.

    - A forecaster takes `row`, and gives the forecast. Its first state is row 0, repeated over the
      window.
    - A policy takes `observation`, and gives `action`. Its first state is zeros.
    - A load model takes `inputs`, and gives `residual` and `score`. Its first state is the first
      inputs times `starting()`.
    - A control model gives `commands`, which are "angles" actions. Its first state is zeros. It
      takes the env's `observation` and three more inputs. `queued` is the 48 commands up to the
      chunk's start, oldest first, where those before the observation repeat the one in force at it.
      `wanted` is the reference over the 48 samples after the chunk's start. `timing` is the nominal
      stroke's phase at the chunk's start, in radians from the episode's start; the samples from the
      observation to that start; and the samples since the last observation, or 1e6 at the first.
    - A dynamics model takes `action` and `wind`, which hold through the step, and flies its nominal
      vehicle. The metadata's `state_sizes` names the parts of its state, which begins with the
      position, the attitude, the velocity and the angular velocity. `first_state` is a vehicle that
      is level and still. It gives `novelty`, which is over 1 out of its range, `wing_force` if it
      offers that, and the step's `mean_force`, `mean_specific_force` and `mean_servo_power`. A step
      lasts `step_seconds`: half a wingbeat by default, and one sample with `action="angles"`.

    `autoformer`, `timesnet` and `beatnet` are refused: they need complex numbers, or shapes that
    depend on the data. So is a model of flight logs.
    """
    refuse_existing(Path(out))
    opened = open_model("model", model, (*SHIPPED, *POLICIES))
    loaded = opened.network
    if action and opened.kind.name != "dynamics":
        raise ValueError(f"{model} is {opened.kind.title}, and only a dynamics model takes action")
    network = opened.part("onnx_step")(loaded, *[action] * bool(action))
    inputs = network.blank(2)
    names = network.output_names
    with TURN, torch.no_grad():
        outputs = dict(zip(names, network(*inputs.values()), strict=True))
    trace = getattr(network, "never_branches", network is loaded)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # or it misses torchvision aloud
    try:
        with TURN, contextlib.redirect_stderr(io.StringIO()):  # a failure prints the whole graph
            graph = onnx.load_from_string(to_onnx(network, inputs, names, trace=trace))
    except torch.onnx.OnnxExporterError as error:
        raise ValueError(
            f"{model} cannot be written as ONNX, which takes neither complex numbers nor shapes "
            "that depend on the data: autoformer, timesnet and beatnet need those"
        ) from error
    about = loaded.description.model_dump(mode="json") | getattr(network, "metadata", {})
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in about.items()})
    content = graph.SerializeToString()
    with new_file(out) as file:
        file.write(content)
    shapes = {
        side: {name: ["batch", *value.shape[1:]] for name, value in tensors.items()}
        for side, tensors in (("inputs", inputs), ("outputs", outputs))
    }
    return {"path": str(out), "bytes": len(content), **shapes}
