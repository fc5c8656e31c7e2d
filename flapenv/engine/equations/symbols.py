"""A layout's fields as CasADi symbols, and kernels on them as LLVM text."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import casadi as ca
import numpy as np

from flapenv.compiler.graph import Graph, Stores
from flapenv.compiler.library import LANES
from flapenv.compiler.lowering import hoist, lower
from flapenv.engine.fields import Role
from flapenv.engine.layout import FieldLayout

SX = Any  # CasADi's own type, which its annotations do not serve well


class Symbols:
    """Each field is an attribute: a column, or for several parts with components a list of them."""

    def __init__(self, layout: FieldLayout) -> None:
        self.layout, self.topology = layout, layout.topology
        self.rows: SX = ca.SX.sym("row", layout.size)

    def column(self, name: str) -> SX:
        rows = self.layout.places[name].rows
        return self.rows[rows.start : rows.stop] if rows else ca.SX(0, 1)

    def __getattr__(self, name: str) -> SX:
        shape, column = self.layout.places[name].shape, self.column(name)
        value = (ca.vertsplit(column, shape[1]) if shape[0] else []) if len(shape) == 2 else column
        setattr(self, name, value)
        return value


def stacked(value: Any) -> SX:
    """A column from a symbol, a number, or lists of them."""
    if isinstance(value, list | tuple | np.ndarray):
        return ca.vertcat(ca.SX(0, 1), *map(stacked, value))
    return ca.SX(value)


def graph_of(
    layout: FieldLayout, rows: SX, traced: Mapping[str, Mapping[str, SX]], double: bool = False
) -> tuple[Graph, dict[str, Stores]]:
    """Kernels that were traced on the symbols `rows`, as the node for each row that they write."""
    labels, fixed = [], []
    for place in layout.places.values():
        width = place.shape[-1] if len(place.shape) > bool(place.field.per) else 1
        labels += [
            zlib.crc32(place.field.name.encode()) + k % width for k in range(len(place.rows))
        ]
        fixed += [place.field.role is Role.PARAMETER] * len(place.rows)
    graph, kernels = Graph(labels, fixed, double), dict[str, Stores]()
    for name, values in traced.items():
        written, columns = zip(*_assignments(layout, values), strict=True)
        nodes = graph.read(rows, ca.vertcat(*columns))
        kernels[name] = dict(zip((row for some in written for row in some), nodes, strict=True))
    return graph, kernels


def translate(
    layout: FieldLayout, tracer: Callable[[Symbols], Mapping[str, Mapping[str, SX]]]
) -> tuple[str, int]:
    """A tracer's kernels as LLVM text, and the number of rows that they add.

    One more kernel, `derive`, fills those rows with what follows from parameters alone.
    """
    symbols = Symbols(layout)
    graph, kernels = graph_of(layout, symbols.rows, tracer(symbols))
    ready = hoist(graph, list(kernels.values()), layout.size)
    functions = {name: (stores, ready) for name, stores in kernels.items()}
    if ready:
        functions["derive"] = ({row: node for node, row in ready.items()}, {})
    return lower(graph, functions, LANES), len(ready)


def _assignments(layout: FieldLayout, values: Mapping[str, Any]) -> Iterator[tuple[range, SX]]:
    for name, value in values.items():
        rows, column = layout.places[name].rows, stacked(value)
        yield rows, ca.repmat(column, len(rows)) if column.is_scalar() else column


def where(test: SX, chosen: SX, otherwise: SX) -> SX:
    return ca.if_else(test, stacked(chosen), stacked(otherwise))


def only_running(s: Symbols, values: Mapping[str, Any]) -> dict[str, SX]:
    """The same new values, but for the lanes that are not being flown."""
    return {name: where(s.running, value, s.column(name)) for name, value in values.items()}


def matrix(column: SX) -> SX:
    """From nine numbers, row by row."""
    return ca.reshape(column, 3, 3).T


def symmetric(square: SX) -> SX:
    """With each entry computed once."""
    return ca.triu2symm(ca.triu(square))
