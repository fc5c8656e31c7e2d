"""A vehicle's numbers by the names that they have in its file, such as `wing.flap.spring`.

A part in a list goes by its name or its place: `links.camera.mass` or `links.0.mass`. So does one
entry of a vector, as in `body.inertia.2`. A key that ends in `_deg` is in degrees.
"""

import contextlib
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.vehicles.schema import Settings
from flapenv.vehicles.vehicle import Vehicle


def numbers(vehicle: Vehicle) -> dict[str, NDArray[np.float64]]:
    """Every real number, vector and matrix that the vehicle has, given or by default."""
    return dict(_walk(vehicle, ""))


def _walk(value: Any, name: str) -> Iterator[tuple[str, NDArray[np.float64]]]:
    if isinstance(value, Settings):
        for key, part in value:
            yield from _walk(part, f"{name}.{key}" if name else key)
    elif isinstance(value, tuple) and value and isinstance(value[0], Settings):
        names = [getattr(part, "name", None) for part in value]
        for k, (part, own) in enumerate(zip(value, names, strict=True)):
            yield from _walk(part, f"{name}.{own if own and names.count(own) == 1 else k}")
    elif isinstance(value, float | tuple) and np.size(value):
        yield name, np.array(value, float)


def number(vehicle: Vehicle, name: str) -> NDArray[np.float64]:
    """The value that has this name. A ValueError suggests the nearest names if there is none."""
    _, value, unit = _find(vehicle, name)
    return np.asarray(np.array(value, float) / unit)


def can_vary(vehicle: Vehicle, name: str) -> bool:
    """Some cannot, such as the centre of a link that has no mass."""
    value = number(vehicle, name)
    for step in 1e-7 * (np.abs(value).max() or 0.01) * np.array([1, -1]):
        with contextlib.suppress(ValueError):
            if with_numbers(vehicle, {name: value + step}).tree.form == vehicle.tree.form:
                return True
    return False


def with_numbers(vehicle: Vehicle, values: Mapping[str, ArrayLike]) -> Vehicle:
    """A validated copy in which these numbers are changed."""
    data, changed = vehicle.model_dump(), dict[str, list[Any]]()
    for name, value in values.items():
        path, _, unit = _find(vehicle, name)
        for other, known in changed.items():
            if path[: len(known)] == known[: len(path)]:
                raise ValueError(f"{name} and {other} name the same number: give one of them")
        changed[name] = path
        data = _written(data, vehicle, path, (unit * np.asarray(value, float)).tolist())
    return Vehicle.parse(data, vehicle.name)


def _written(data: Any, model: Any, path: list[Any], value: Any) -> Any:
    """`data` is the dump of `model` so far, which leaves out some defaults."""
    if not path:
        return value
    key, *rest = path
    if isinstance(key, int):
        return [
            _written(old, model[k], rest, value) if k == key else old for k, old in enumerate(data)
        ]
    part = getattr(model, key)
    old = data[key] if key in data else part.model_dump() if isinstance(part, Settings) else part
    return data | {key: _written(old, part, rest, value)}


def _find(vehicle: Vehicle, name: str) -> tuple[list[Any], Any, float]:
    """The keys and places that lead to a number, its value, and the size of its unit."""
    value: Any = vehicle
    path, unit = list[Any](), 1.0
    for word in str(name).lower().split("."):
        if isinstance(value, Settings):
            if word.endswith("_deg") and word.removesuffix("_deg") in value.angles():
                word, unit = word.removesuffix("_deg"), math.pi / 180
            path.append(word)
            value = getattr(value, word) if word in type(value).model_fields else False
        elif isinstance(value, tuple):
            places = [
                k for k, part in enumerate(value) if word in (str(k), getattr(part, "name", k))
            ]
            path += places
            value = value[places[0]] if len(places) == 1 else False
        elif value is not None:
            value = False
    if value is None:
        raise ValueError(f"{vehicle.name} does not give {name}: put a first value in its file")
    if dict(_walk(value, "")).keys() != {""}:
        near = difflib.get_close_matches(str(name), numbers(vehicle), 4, cutoff=0)
        raise ValueError(
            f"{vehicle.name} has no number {name!r}: the nearest are {', '.join(near)}"
        )
    return path, value, unit
