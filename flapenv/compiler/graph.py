"""CasADi's instructions as one graph of the few operations that a processor has.

Signs ride on the edges, so a computation and its mirror image are the same graph, and round alike.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import casadi as ca

Stores = Mapping[int, int]  # the node to write to each row


class Node(NamedTuple):
    op: str
    inputs: tuple[int, ...]  # nodes, each negative if it is negated
    value: float  # a constant's, or the row of a "load"
    fixed: bool  # whether it follows from parameters and constants alone
    depth: int
    shape: int  # a hash of how it is computed, blind to signs and to left and right


class Graph:
    """Operations on rows, in which each appears once.

    `labels` has a number for each row, equal in rows that mirror each other.
    """

    def __init__(self, labels: Sequence[int], fixed: Sequence[bool], double: bool = False) -> None:
        self._labels, self._fixed, self.double = labels, fixed, double
        # The function and arguments that a node approximates, which have a simpler derivative.
        self.meanings: dict[int, tuple[str, tuple[int, ...]]] = {}
        self.nodes = [Node("", (), 0, True, 0, 0)]  # so that every real node can be negative
        self._known: dict[tuple[Any, ...], int] = {}

    def read(self, rows: Any, results: Any) -> list[int]:
        """The node of each of `results`, which are expressions of the symbols `rows`."""
        function = ca.Function("f", [rows], [ca.densify(results)])
        work, found = [0] * function.sz_w(), [0] * results.numel()
        for k in range(function.n_instructions()):
            op, out = function.instruction_id(k), function.instruction_output(k)
            if op == ca.OP_CONST:
                work[out[0]] = self.constant(function.instruction_constant(k))
                continue
            inputs = function.instruction_input(k)
            if op == ca.OP_OUTPUT:
                found[out[1]] = work[inputs[0]]
            elif op == ca.OP_INPUT:
                work[out[0]] = self.load(inputs[1])
            else:
                work[out[0]] = _RULES[op](self, *(work[index] for index in inputs))
        return found

    def uses(self, stores: Stores, ready: Container[int] = ()) -> Counter[int]:
        """How often these stores use each node that they need, if the `ready` ones are given."""
        found = Counter(map(abs, stores.values()))
        for index in range(max(found), 0, -1):
            if index in found and index not in ready:
                found.update(map(abs, self.nodes[index].inputs))
        return found

    def node(self, op: str, *inputs: int, value: float = 0) -> int:
        key = (op, inputs, value)
        if key not in self._known:
            parts = [self.nodes[abs(index)] for index in inputs]
            known = op == "load" and value < len(self._labels)
            fixed = (
                known and self._fixed[int(value)] if op == "load" else all(n.fixed for n in parts)
            )
            depth = 0 if fixed else 1 + max((n.depth for n in parts), default=0)
            label = self._labels[int(value)] if known else value
            # Of numbers alone: the hash of a string differs from process to process.
            shape = hash((len(op), ord(op[0]), label, *sorted(n.shape for n in parts)))
            self._known[key] = len(self.nodes)
            self.nodes.append(Node(op, inputs, value, fixed, depth, shape))
        return self._known[key]

    def load(self, row: int) -> int:
        return self.node("load", value=row)

    def constant(self, value: float) -> int:
        node = self.node("constant", value=abs(value))
        return -node if value < 0 else node

    def add(self, a: int, b: int) -> int:
        a, b = sorted((a, b), key=abs)
        return self.node("add", a, b) if a > 0 else -self.node("add", -a, -b)

    def mul(self, a: int, b: int) -> int:
        node = self.node("mul", *sorted((abs(a), abs(b))))
        return node if a * b > 0 else -node

    def div(self, a: int, b: int) -> int:
        """A quotient, through the reciprocal, which several quotients may share."""
        divisor, one = self.nodes[abs(b)], self.constant(1)
        if divisor.op == "constant":
            return self.mul(a, self.constant(math.copysign(1 / divisor.value, b)))
        reciprocal = self.node("div", one, abs(b)) * (1 if b > 0 else -1)
        return reciprocal if a == one else self.mul(a, reciprocal)

    def _scaled(self, a: int, factor: float) -> int:
        return self.mul(a, self.constant(factor))

    def _series(self, x: int, coefficients: Sequence[float]) -> int:
        """A polynomial in the square of x."""
        total, square = self.constant(coefficients[-1]), self.mul(x, x)
        for coefficient in reversed(coefficients[:-1]):
            total = self.add(self.mul(total, square), self.constant(coefficient))
        return total

    def sincos(self, angle: int) -> tuple[int, int]:
        """Taylor's series of the half angle, good to the graph's precision."""
        turns = self.node("round", self._scaled(abs(angle), 1 / math.tau))
        x = self.add(abs(angle), -self._scaled(turns, math.tau))
        count = 23 if self.double else 13
        terms = [(-1) ** (k // 2) / (2**k * math.factorial(k)) for k in range(count)]
        half_sin = self.mul(x, self._series(x, terms[1::2]))
        twice = self.add(half_sin, half_sin)
        sin = self.mul(twice, self._series(x, terms[::2]))
        cos = self.add(self.constant(1), -self.mul(twice, half_sin))
        self.meanings |= {sin: ("sin", (abs(angle),)), cos: ("cos", (abs(angle),))}
        return sin if angle > 0 else -sin, cos

    def atan2(self, y: int, x: int) -> int:
        rise, run = self.node("abs", abs(y)), self.node("abs", abs(x))
        longer = self.node("max", self.node("max", rise, run), self.constant(1e-30))
        ratio = self.div(self.node("min", rise, run), longer)
        one = self.constant(1)
        for _ in range(2 * self.double):  # each halves the angle
            slant = self.node("sqrt", self.add(one, self.mul(ratio, ratio)))
            ratio = self.div(ratio, self.add(one, slant))
        angle = self.mul(ratio, self._series(ratio, _FOUR_ARCTAN if self.double else _ARCTAN))
        for test, mirror in (((run, rise), math.pi / 2), ((x, self.constant(0)), math.pi)):
            turned = self.add(self.constant(mirror), -angle)
            angle = self.node("select", self.node("lt", *test), turned, angle)
        angle = self.node("select", self.node("lt", y, self.constant(0)), -angle, angle)
        self.meanings[angle] = ("atan2", (y, x))
        return angle

    def asin(self, x: int) -> int:
        one = self.constant(1)
        return self.atan2(x, self.node("sqrt", self.mul(self.add(one, x), self.add(one, -x))))

    def choose(self, test: int, value: int) -> int:
        node = self.node("select", test, abs(value), self.constant(0))
        return node if value > 0 else -node


# Abramowitz and Stegun, 4.4.49.
_ARCTAN = (1, -0.3333314528, 0.1999355085, -0.1420889944, 0.1065626393)
_ARCTAN += (-0.0752896400, 0.0429096138, -0.0161657367, 0.0028662257)  # type: ignore[assignment]
_FOUR_ARCTAN = [4 * (-1) ** k / (2 * k + 1) for k in range(12)]


def _plain(op: str) -> Callable[..., int]:
    return lambda graph, *inputs: graph.node(op, *inputs)


_RULES: dict[int, Callable[..., int]] = {
    ca.OP_ADD: Graph.add,
    ca.OP_SUB: lambda graph, a, b: graph.add(a, -b),
    ca.OP_MUL: Graph.mul,
    ca.OP_DIV: Graph.div,
    ca.OP_NEG: lambda graph, a: -a,
    ca.OP_SQ: lambda graph, a: graph.mul(a, a),
    ca.OP_TWICE: lambda graph, a: graph.mul(a, graph.constant(2)),
    ca.OP_INV: lambda graph, a: graph.div(graph.constant(1), a),
    ca.OP_FABS: lambda graph, a: graph.node("abs", abs(a)),
    ca.OP_SIN: lambda graph, a: graph.sincos(a)[0],
    ca.OP_COS: lambda graph, a: graph.sincos(a)[1],
    ca.OP_ASIN: Graph.asin,
    ca.OP_ATAN2: Graph.atan2,
    ca.OP_IF_ELSE_ZERO: Graph.choose,
    **{
        getattr(ca, f"OP_{name.upper()}"): _plain(name.removeprefix("f") if "m" in name else name)
        for name in ("sqrt", "floor", "fmin", "fmax", "lt", "le", "eq", "ne", "and", "or", "not")
    },
}
