"""From named parameters to the rows that the engine flies by, and back for their gradients.

This map is run once a rollout, through the same validation and quadrature as any vehicle file.
Its slopes are differences in double precision, good to about seven digits.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from flapenv.arrays import Floats
from flapenv.engine.batch import check_sample_rate
from flapenv.engine.parameters import tabulate
from flapenv.vehicles.numbers import with_numbers
from flapenv.vehicles.vehicle import Vehicle

NUDGE = 1e-7  # of a parameter, and about the most by which it may then change a field


class Designs:
    """The distinct vehicles that (vehicles, numbers) of `values` make. Row n is `kinds[n]`."""

    def __init__(
        self, base: Vehicle, shapes: Mapping[str, tuple[int, ...]], values: Floats, rate: float
    ) -> None:
        self._base, self._shapes, self._rate = base, shapes, rate
        self._edges = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes.values())])
        self._values, self.kinds = np.unique(values, axis=0, return_inverse=True)
        self.vehicles = [self._vehicle(each) for each in self._values]
        check_sample_rate(self.vehicles, rate)
        self.table = tabulate(self.vehicles, rate)
        self.rows = _flat(self.table)

    def _vehicle(self, values: Floats) -> Vehicle:
        parts = zip(self._shapes.items(), np.split(values, self._edges[1:])[:-1], strict=True)
        vehicle = with_numbers(self._base, {name: v.reshape(shape) for (name, shape), v in parts})
        if vehicle.tree.form != self._base.tree.form:
            raise ValueError(
                f"these values of {', '.join(self._shapes)} change the vehicle's parts"
            )
        return vehicle

    def slopes(self, kind: int, parameter: int) -> Floats:
        """(the parameter's numbers, rows) of one design."""
        (name, shape), first = list(self._shapes.items())[parameter], self._edges[parameter]
        values, found = self._values[kind], []
        own = values[first : self._edges[parameter + 1]]
        sizes = [np.full(v[kind].size, np.abs(v[kind]).max(initial=0)) for v in self.table.values()]
        scale = np.concatenate(sizes)
        for direction in np.eye(len(own)):
            if len(shape) == 2:  # an inertia tensor stays symmetric
                direction = (direction + direction.reshape(shape).T.ravel()) / 2
            direction = np.pad(direction, (first, len(values) - first - len(own)))
            step = NUDGE * (np.abs(own).max() or 0.01)
            slope = self._difference(kind, direction, step, name)
            # Where a parameter is zero, only its effect can tell what step is small.
            effect = step * np.abs(slope[scale > 0] / scale[scale > 0]).max()
            if effect > 100 * NUDGE and not own.any():
                slope = self._difference(kind, direction, step * NUDGE / effect, name)
            found.append(slope)
        return np.array(found)

    def _difference(self, kind: int, direction: Floats, step: float, name: str) -> Floats:
        for signed in (step, -step):
            with contextlib.suppress(ValueError):  # it stands at a limit on this side
                nudged = self._vehicle(self._values[kind] + signed * direction)
                return np.asarray(
                    (_flat(tabulate([nudged], self._rate))[0] - self.rows[kind]) / signed
                )
        raise ValueError(f"{name} has no gradient, for it can neither rise nor fall from its value")


def _flat(table: Mapping[str, Floats]) -> Floats:
    return np.hstack([values.reshape(len(values), -1) for values in table.values()])


class DesignRows(torch.autograd.Function):
    """`designs.rows` of each vehicle, as a function of the (vehicles, numbers) that made them."""

    @staticmethod
    def forward(context: Any, designs: Designs, *_parameters: torch.Tensor) -> torch.Tensor:
        context.designs = designs
        return torch.from_numpy(designs.rows[designs.kinds])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        designs, rows = context.designs, gradient.numpy()

        def of(parameter: int) -> torch.Tensor:
            slopes = [designs.slopes(kind, parameter) for kind in range(len(designs.vehicles))]
            found = np.empty((len(rows), len(slopes[0])))
            for kind, each in enumerate(slopes):
                own, used = designs.kinds == kind, each.any(axis=0)
                found[own] = rows[own][:, used] @ each[:, used].T
            return torch.from_numpy(found)

        wanted = context.needs_input_grad[1:]
        return None, *(of(k) if needed else None for k, needed in enumerate(wanted))
