"""From named parameters to the fields that the engine flies by, and back for their gradients.

This map is run once a rollout, through the same validation and quadrature as any vehicle file.
Its Jacobian is of differences in double precision, good to about seven digits.
"""

import contextlib
import math
from collections.abc import Iterable, Mapping

import numpy as np
from torch import Tensor

from flapenv.arrays import Floats
from flapenv.engine.batch import check_sample_rate
from flapenv.engine.parameters import tabulate
from flapenv.gradients.first_order import with_gradient
from flapenv.vehicles.numbers import find, number, with_numbers
from flapenv.vehicles.vehicle import Vehicle

DIFFERENCE_STEP = 1e-7  # of a parameter, and about the most by which it may then change a field


class Designs:
    """The distinct vehicles that a batch's parameters make.

    Attributes:
        vehicles: One of each design.
        of_vehicle: The design of each vehicle in the batch.
        table: Each field's values, with a row for each design.
    """

    def __init__(
        self, base: Vehicle, parameters: Mapping[str, Tensor], count: int, sample_rate: float
    ) -> None:
        """Each of the `parameters` is (count, its numbers)."""
        self._base = base
        self._parameters = parameters
        self._sample_rate = sample_rate
        self._shapes = {name: number(base, name).shape for name in parameters}
        self._lengths = [name for name in parameters if find(base, name).is_wing_length]
        self._places: dict[str, slice] = {}
        first = 0
        for name, shape in self._shapes.items():
            self._places[name] = slice(first, first + math.prod(shape))
            first += math.prod(shape)
        given = [np.empty((count, 0)), *(each.detach().numpy() for each in parameters.values())]
        self._values, self.of_vehicle = np.unique(np.hstack(given), axis=0, return_inverse=True)
        self.vehicles = [self._vehicle(base, each, parameters) for each in self._values]
        check_sample_rate(self.vehicles, sample_rate)
        self.table = tabulate(self.vehicles, sample_rate)
        self._fields = _end_to_end(self.table)

    def fields(self) -> Tensor:
        """Each vehicle's fields of `table`, end to end, as a function of the parameters."""

        def pull_back(gradient: Floats) -> list[Floats | None]:
            return [
                self._gradient(name, gradient) if parameter.requires_grad else None
                for name, parameter in self._parameters.items()
            ]

        values = self._fields[self.of_vehicle]
        return with_gradient([values], pull_back, *self._parameters.values())[0]

    def _gradient(self, name: str, of_fields: Floats) -> Floats:
        found = np.empty(self._parameters[name].shape)
        for design in range(len(self.vehicles)):
            jacobian = self._jacobian(design, name)
            own, used = self.of_vehicle == design, jacobian.any(axis=0)
            found[own] = of_fields[own][:, used] @ jacobian[:, used].T
        return found

    def _vehicle(self, start: Vehicle, values: Floats, names: Iterable[str]) -> Vehicle:
        named = {name: values[self._places[name]].reshape(self._shapes[name]) for name in names}
        vehicle = with_numbers(start, named)
        if vehicle.tree.topology != self._base.tree.topology:
            raise ValueError(f"these values of {', '.join(named)} change the vehicle's parts")
        return vehicle

    def _jacobian(self, design: int, name: str) -> Floats:
        """(the parameter's numbers, fields) of one design."""
        shape, place = self._shapes[name], self._places[name]
        own = self._values[design, place]
        found = []
        for entry in np.eye(len(own)):
            if len(shape) == 2:  # an inertia tensor stays symmetric
                entry = (entry + entry.reshape(shape).T.ravel()) / 2
            direction = np.zeros(self._values.shape[1])
            direction[place] = entry
            step = DIFFERENCE_STEP * (np.abs(own).max() or 0.01)
            derivative = self._difference(design, direction, step, name)
            # Where a parameter is zero, only its effect can tell what step is small.
            effect = 0 if own.any() else step * self._largest_share(design, derivative)
            if effect > 100 * DIFFERENCE_STEP:
                step = step * DIFFERENCE_STEP / effect
                derivative = self._difference(design, direction, step, name)
            found.append(derivative)
        return np.array(found)

    def _largest_share(self, design: int, change: Floats) -> float:
        """Of a change of the fields, each as a share of its own field's largest number."""
        fields = [values[design] for values in self.table.values()]
        scale = np.concatenate([np.full(f.size, np.abs(f).max(initial=0)) for f in fields])
        return float(np.abs(change[scale > 0] / scale[scale > 0]).max())

    def _difference(self, design: int, direction: Floats, step: float, name: str) -> Floats:
        names = [name, *self._lengths]  # a wing whose length is not named grows with the main one
        for signed in (step, -step):
            with contextlib.suppress(ValueError):  # it stands at a limit on this side
                values = self._values[design] + signed * direction
                moved = self._vehicle(self.vehicles[design], values, names)
                fields = _end_to_end(tabulate([moved], self._sample_rate))[0]
                return np.asarray((fields - self._fields[design]) / signed)
        raise ValueError(f"{name} has no gradient, for it can neither rise nor fall from its value")


def _end_to_end(table: Mapping[str, Floats]) -> Floats:
    return np.hstack([values.reshape(len(values), -1) for values in table.values()])
