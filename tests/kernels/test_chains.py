"""Regrouping a kernel's sums saves operations, and leaves alone those whose order matters."""

import casadi as ca
import pytest

from flapenv.compiler.graph import Graph
from flapenv.compiler.lowering import lower

ROWS = ca.SX.sym("row", 5)
X, A, B, C, D = ROWS.elements()
UNLIKE, MIRRORED = [0, 1, 2, 3, 4], [0, 1, 2, 1, 2]


@pytest.mark.parametrize(
    ("results", "labels", "operations"),
    [
        ([X - (A * B - C * D)], UNLIKE, (2, 0, 0)),
        ([X - (A * B - C * D)], MIRRORED, (0, 2, 2)),
        ([X + (A * B + C * D), A * B + C * D], UNLIKE, (1, 1, 1)),
        ([X + (A * B + C)], UNLIKE, (1, 0, 1)),
    ],
)
def test_only_a_sum_of_unlike_products_that_is_used_once_is_opened(results, labels, operations):
    graph = Graph(labels, [False] * len(labels))
    stores = dict(enumerate(graph.read(ROWS, ca.vertcat(*results)), len(labels)))
    text = lower(graph, {"kernel": (stores, {})}, 8)
    assert tuple(text.count(f"= {name} ") for name in ("call", "fmul", "fadd")) == operations
