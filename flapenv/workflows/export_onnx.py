"""Write a trained model as one ONNX file that needs nothing of ours to run."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

import surrogates
from flapenv.plugins.shipped import POLICIES, SHIPPED, locate
from flaplog.files import new_file, refuse_existing
from surrogates.stepwise.runtime import to_onnx
from surrogates.stepwise.window import WindowStep


def export_onnx(model: str | PathLike[str], out: str | PathLike[str]) -> dict[str, Any]:
    """The graph is one step in physical units, for any batch size: `next_state` is the next
    call's `state`. Its metadata holds the checkpoint's description.
    """
    refuse_existing(Path(out))
    loaded = surrogates.load_any(locate("model", model, (*SHIPPED, *POLICIES)))
    network = WindowStep(loaded) if isinstance(loaded, surrogates.Checkpoint) else loaded
    inputs, names = network.blank(2), network.output_names
    with torch.no_grad():
        outputs = dict(zip(names, network(*inputs.values()), strict=True))
    try:
        content = to_onnx(network, inputs, names, loaded.description.model_dump(mode="json"))
    except torch.onnx.errors.UnsupportedOperatorError as error:
        raise ValueError(f"{model} cannot be written as ONNX: {error}") from None
    with new_file(out) as file:
        file.write(content)
    shapes = {
        side: {name: ["batch", *value.shape[1:]] for name, value in tensors.items()}
        for side, tensors in (("inputs", inputs), ("outputs", outputs))
    }
    return {"path": str(out), "bytes": len(content), **shapes}
