"""C statements from CasADi expressions, in single precision throughout.

CasADi's own generator calls the double-precision library, which a Cortex-M4F must emulate, and
unrolls every matrix. Here a large matrix stays a constant array with a loop.
"""

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from flapenv.compiler.arrays import symbols
from flapenv.engine.equations.symbols import SX

Array = NDArray[Any]  # of CasADi's scalars, or of Python's floats
UNROLLED = 48  # weights: a matrix with no more is written out
LONGEST_NAME = 200  # characters, since C99 limits the length of a string
_CALLS = {ca.OP_SIN: "sinf", ca.OP_COS: "cosf", ca.OP_TANH: "tanhf", ca.OP_EXP: "expf"}
_CALLS |= {ca.OP_ATAN2: "atan2f", ca.OP_FLOOR: "floorf"}
_FORMS = {
    ca.OP_ADD: "{0} + {1}",
    ca.OP_SUB: "{0} - {1}",
    ca.OP_MUL: "{0} * {1}",
    ca.OP_DIV: "{0} / {1}",
    ca.OP_NEG: "-{0}",
    ca.OP_SQ: "{0} * {0}",
    ca.OP_TWICE: "{0} + {0}",
    ca.OP_INV: "1.0f / {0}",
    ca.OP_FABS: "fabsf({0})",
    ca.OP_FMIN: "{0} < {1} ? {0} : {1}",
    ca.OP_FMAX: "{0} > {1} ? {0} : {1}",
    ca.OP_LT: "{0} < {1} ? 1.0f : 0.0f",
    ca.OP_LE: "{0} <= {1} ? 1.0f : 0.0f",
    ca.OP_NOT: "{0} == 0.0f ? 1.0f : 0.0f",
    ca.OP_IF_ELSE_ZERO: "{0} != 0.0f ? {1} : 0.0f",
}
_PLAIN: tuple[SX, Any, Any, int] = (None, None, None, 0)  # of a node that is no stand-in
_MULTIPLY = """\
/* y = W x. Each row of W has a span: its first column, and how many weights it has from there. */
static void multiply(const float *w, const unsigned short *span, int rows, const float *x, float *y)
{
    for (int row = 0; row < rows; row++, span += 2) {
        const float *next = x + span[0], *end = next + span[1];
        float sum = 0.0f;
        while (next < end) sum += *w++ * *next++;
        y[row] = sum;
    }
}
"""


def literal(value: float) -> str:
    if math.isnan(value):
        raise ValueError("the controller holds a number that is NaN")
    if abs(value) > float(np.finfo(np.float32).max):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


def text(name: str) -> str:
    """A C string in which nothing can be code, a trigraph or the end of a comment."""
    data = name[:LONGEST_NAME].encode(errors="replace")
    plain = (chr(b) if bytes([b]).isalnum() or b in b"_-. " else f"\\{b:03o}" for b in data)
    return f'"{"".join(plain)}"'


def constants(name: str, values: Any, kind: str = "float") -> str:
    numbers = map(literal if kind == "float" else str, np.ravel(values).tolist())
    rows = textwrap.fill(", ".join(numbers), 96, break_on_hyphens=False)
    return f"static const {kind} {name}[] = {{\n{textwrap.indent(rows, '    ')}\n}};\n"


def variables(name: str, count: int) -> Array:
    """The elements of a C array."""
    elements = (ca.SX.sym(f"{name}[{k}]") for k in range(count))
    return np.asarray(symbols(ca.vertcat(ca.SX(0, 1), *elements), (count,)))


@dataclass(eq=False)
class _Product:
    weights: NDArray[np.float64]  # (outputs, inputs)
    inputs: Array
    rows: dict[int, SX] = field(default_factory=dict)  # the outputs that something needs


class Table:
    """A constant array whose row may be chosen by an expression: `table[row, column]`."""

    def __init__(self, listing: "Listing", values: NDArray[np.float64]) -> None:
        self._listing, self.values = listing, values

    def __getitem__(self, place: tuple[SX, int]) -> SX:
        row, column = ca.SX(place[0]), place[1]
        if row.is_constant():
            return float(self.values[int(row), column])
        return self._listing.stand_in(self, row, column)


class Listing:
    """Gives functions' bodies, with only what their results need, and collects their constants."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._stand_ins: dict[int, tuple[SX, Any, Any, int]] = {}
        self._tables: dict[Table, str] = {}

    def stand_in(self, source: Table | _Product, row: Any, column: int = 0) -> SX:
        symbol = ca.SX.sym("read")
        self._stand_ins[symbol.element_hash()] = (symbol, source, row, column)
        return symbol

    def product(self, weights: NDArray[np.float64], inputs: Array) -> Array:
        """`weights @ inputs`."""
        product, outputs = _Product(weights, inputs), np.empty(len(weights), object)
        looped = np.count_nonzero(weights) > UNROLLED
        for k, row in enumerate(weights):
            if looped and row.any():
                outputs[k] = self.stand_in(product, k)
            else:
                outputs[k] = sum(float(row[n]) * inputs[n] for n in np.flatnonzero(row))
        return outputs

    def body(self, results: Mapping[str, SX]) -> tuple[str, dict[str, int]]:
        """The statements that assign these, once everything is read, and their operations."""
        self._lines, self._counts, self._names = list[str](), Counter[str](), dict[int, str]()
        roots = [ca.SX(value) for value in results.values()]
        for node in self._needed(roots, whole=False):
            _, source, row, _ = self._stand_ins.get(node.element_hash(), _PLAIN)
            if isinstance(source, _Product):
                source.rows[row] = node
        for node in self._needed(roots, whole=True):
            if node.element_hash() not in self._names:
                self._write(node)
        self._lines += [f"{to} = {self._name(v)};" for to, v in zip(results, roots, strict=True)]
        return "\n".join(f"    {line}" for line in self._lines), dict(sorted(self._counts.items()))

    def _needed(self, roots: Iterable[SX], whole: bool) -> Iterator[SX]:
        """Each node after its operands. With `whole`, a product needs those of all its rows."""
        seen, stack = set[int](), [(root, False) for root in reversed(list(roots))]
        used: dict[_Product, Any] = {}
        while stack:
            node, ready = stack.pop()
            if ready:
                yield node
            elif not node.is_constant() and (key := node.element_hash()) not in seen:
                seen.add(key)
                _, source, row, _ = self._stand_ins.get(key, _PLAIN)
                if isinstance(source, _Product):
                    before = used.get(source, np.False_)
                    now = source.weights[list(source.rows) if whole else [row]].any(axis=0)
                    operands, used[source] = [*source.inputs[now & ~before]], now | before
                else:
                    operands = [row] if source else [node.dep(k) for k in range(node.n_dep())]
                stack += [(node, True), *((ca.SX(each), False) for each in operands[::-1])]

    def _name(self, value: SX) -> str:
        if (node := ca.SX(value)).is_constant():
            number = literal(float(node))
            return f"({number})" if number[0] == "-" else number
        return self._names[node.element_hash()]

    def _write(self, node: SX) -> None:
        key = node.element_hash()
        _, source, row, column = self._stand_ins.get(key, _PLAIN)
        if isinstance(source, _Product):
            return self._multiply(source)
        if source:
            if source not in self._tables:
                self._tables[source] = f"table_{len(self._tables)}"
                self.definitions.append(constants(self._tables[source], source.values))
            place = f"(int){self._name(row)} * {source.values.shape[1]} + {column}"
            value = f"{self._tables[source]}[{place}]"
        elif node.is_symbolic():
            value = node.name()
        else:
            operands = [self._name(node.dep(k)) for k in range(node.n_dep())]
            call = _CALLS.get(node.op())
            value = (
                f"{call}({', '.join(operands)})" if call else _FORMS[node.op()].format(*operands)
            )
            self._counts[call or "arithmetic"] += 1
        self._names[key] = f"v{len(self._lines)}"
        return self._lines.append(f"const float {self._names[key]} = {value};")

    def _multiply(self, product: _Product) -> None:
        if _MULTIPLY not in self.definitions:
            self.definitions.append(_MULTIPLY)
        n, rows = len(self.definitions), sorted(product.rows)
        columns = np.flatnonzero(product.weights[rows].any(axis=0))
        weights = product.weights[rows][:, columns]
        spans = [(np.flatnonzero(row)[0], len(np.trim_zeros(row))) for row in weights]
        kept = np.concatenate([np.trim_zeros(row) for row in weights])
        self.definitions.append(
            constants(f"weights_{n}", kept) + constants(f"spans_{n}", spans, "unsigned short")
        )
        inputs = textwrap.wrap(", ".join(map(self._name, product.inputs[columns])), 90)
        self._lines += [f"const float x{n}[] = {{", *(f"    {line}" for line in inputs), "};"]
        self._lines.append(f"float y{n}[{len(rows)}];")
        self._lines.append(f"multiply(weights_{n}, spans_{n}, {len(rows)}, x{n}, y{n});")
        self._counts["multiply_adds"] += len(kept)
        for k, row in enumerate(rows):
            self._names[product.rows[row].element_hash()] = f"y{n}[{k}]"
