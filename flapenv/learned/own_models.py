"""Users' own networks, by `module:name`. A checkpoint of one holds only its registered name."""

import argparse

from flapenv import naming

REGISTERED: list[str] = []  # by these names, in this process


def add_argument(parser: argparse.ArgumentParser) -> None:
    """For a command that opens checkpoints. `cli.main` registers what it is given."""
    parser.add_argument(
        "--model",
        dest="own_models",
        action="append",
        metavar="MODULE:NAME",
        help="your own network, if a checkpoint holds one",
    )


def register_all(models: list[str]) -> None:
    for model in models:
        if not naming.is_name(model):
            raise ValueError(f"--model takes module:name or file.py:name, not {model!r}")
        register(model)


def register(model: str) -> str:
    """Register the network that a user names, and return what it is called from then on."""
    if not naming.is_name(model):
        return model.lower()
    from surrogates import models

    factory = naming.find("model", naming.given(model))
    if not callable(factory):
        raise ValueError(f"the model {model} must be a class or a function that takes a shape")
    name = model.rpartition(":")[2].lower().replace(".", "_")
    name = f"own_{name}" if name in models.BUILT_IN else name
    models.register(name, factory)
    if model not in REGISTERED:
        REGISTERED.append(model)
    return name
