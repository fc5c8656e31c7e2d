"""A load model's network as a tape runs it: in either precision, forwards and backwards.

The network is a list of nodes, each of which holds one number of every vehicle in a block. A node
is a weighted sum of earlier ones, so the way back is the same sum over the transposed weights.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from flapenv.arrays import Floats, Indices, Reals
from flapenv.compiler.library import LANES
from flapenv.kernels.jit import inline, pointer

ROW_BYTES = 4 * LANES  # of one number of every vehicle in a block, in either precision
_SUM, _SILU, _PEAK = range(3)  # kinds of node
_PARTIAL_SUMS = 4  # kept side by side, since each addition must wait for the one before it
_ONES = 0  # the node that biases multiply


class _Terms(NamedTuple):
    """A sparse matrix by rows. Each row is padded to a multiple of `_PARTIAL_SUMS` terms."""

    starts: Indices
    nodes: Indices
    weights: Reals


class TapedNetwork(NamedTuple):
    """What `NetworkBuilder` makes."""

    kinds: Indices  # of each node
    sources: _Terms  # what each node is computed from
    uses: _Terms  # the same, transposed
    reads: Indices  # (count, 2): a node, and the block's row that it copies
    writes: Indices  # (count, 2): a node, and the block's row that gets it


class NetworkBuilder:
    """It has the methods of `network.Steps`, and like those it gives values as ranges."""

    def __init__(self) -> None:
        self._kinds = [_SUM]
        self._terms: list[tuple[int, int, float]] = []  # node, source, weight
        self._reads: list[tuple[int, int]] = []
        self._writes: list[tuple[int, int]] = []
        self._replaced: dict[int, int] = {}  # the node that now stands in a value's place

    def read(self, *fields: range) -> range:
        """These rows of the block, end to end."""
        rows = [row for field in fields for row in field]
        nodes = self.sparse([], np.zeros((0, len(rows))))
        self._reads += zip(nodes, rows, strict=True)
        return nodes

    def write(self, values: range, rows: range) -> None:
        """To these rows of the block."""
        self._writes += zip(self._nodes(values), rows, strict=True)

    def sparse(self, values: Sequence[int], matrix: Floats, bias: ArrayLike = 0.0) -> range:
        """values @ matrix + bias"""
        whole = np.vstack([np.broadcast_to(bias, matrix.shape[1]), matrix])
        return self._add(_SUM, [_ONES, *self._nodes(values)], whole)

    dense = sparse

    def twin(self, sides: Sequence[range], matrix: Floats, bias: ArrayLike = 0.0) -> list[range]:
        """`dense` on each of two values."""
        return [self.dense(side, matrix, bias) for side in sides]

    def sum_and_difference(self, first: range, second: range) -> None:
        """In the place of the two."""
        both = [*first, *second]
        results = self.sparse(both, np.kron([[1, 1], [1, -1]], np.eye(len(first))).astype(float))
        self._replaced.update(zip(both, results, strict=True))

    def silu(self, values: range) -> range:
        """x / (1 + exp(-x)), in the place of each."""
        results = self._add(_SILU, self._nodes(values), np.eye(len(values)))
        self._replaced.update(zip(values, results, strict=True))
        return values

    def peak(self, *values: range) -> range:
        """The largest magnitude among these."""
        nodes = [node for some in values for node in self._nodes(some)]
        return self._add(_PEAK, nodes, np.ones((len(nodes), 1)))

    def build(self, dtype: DTypeLike) -> TapedNetwork:
        kinds = np.array(self._kinds, np.int64)
        nodes, sources, weights = np.reshape(self._terms, (-1, 3)).T
        places = nodes.astype(int), sources.astype(int)
        matrix = sparse.csr_array((weights, places), shape=(len(kinds), len(kinds)))
        sums = sparse.diags_array(np.where(kinds == _PEAK, 0.0, 1.0)) @ matrix
        return TapedNetwork(
            kinds,
            sources=_padded(matrix, dtype),
            uses=_padded(sums.T.tocsr(), dtype),
            reads=np.array(self._reads, np.int64).reshape(-1, 2),
            writes=np.array(self._writes, np.int64).reshape(-1, 2),
        )

    def _nodes(self, values: Sequence[int]) -> list[int]:
        return [self._replaced.get(value, value) for value in values]

    def _add(self, kind: int, sources: list[int], matrix: Floats) -> range:
        nodes = range(len(self._kinds), len(self._kinds) + matrix.shape[1])
        self._kinds += [kind] * len(nodes)
        rows, columns = np.nonzero(matrix)
        terms = nodes.start + columns, np.take(sources, rows), matrix[rows, columns]
        self._terms += zip(*(each.tolist() for each in terms), strict=True)
        return nodes


def _padded(matrix: Any, dtype: DTypeLike) -> _Terms:
    counts = np.diff(matrix.indptr)
    padding = -counts % _PARTIAL_SUMS
    ends = np.repeat(matrix.indptr[1:], padding)
    return _Terms(
        starts=np.append(0, np.cumsum(counts + padding)).astype(np.int64),
        nodes=np.insert(matrix.indices, ends, _ONES).astype(np.int64),
        weights=np.insert(matrix.data, ends, 0).astype(dtype),
    )


def _accumulate(context: Any, total: Any, values: Any, nodes: Any, weights: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, values, nodes, weights, count = arguments
        number = signature.args[0].dtype
        lanes = 8 * ROW_BYTES // number.bitwidth
        vector = ir.VectorType(context.get_value_type(number), lanes)
        total = builder.bitcast(total, vector.as_pointer())
        values = builder.bitcast(values, vector.as_pointer())
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_PARTIAL_SUMS)]
        with cgutils.for_range(builder, builder.sdiv(count, count.type(_PARTIAL_SUMS))) as loop:
            first = builder.mul(loop.index, count.type(_PARTIAL_SUMS))
            for k, partial in enumerate(sums):
                term = builder.add(first, count.type(k))
                weight = builder.load(builder.gep(weights, [term]))
                weight = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
                weight = builder.shuffle_vector(weight, weight, first_lane)
                node = builder.load(builder.gep(nodes, [term]))
                product = builder.fmul(weight, builder.load(builder.gep(values, [node])))
                builder.store(builder.fadd(builder.load(partial), product), partial)
        for partial in sums:
            builder.store(builder.fadd(builder.load(total), builder.load(partial)), total)
        return context.get_dummy_value()

    return numba.void(total, values, nodes, weights, numba.int64), build


# total += sum(weights[k] * values[nodes[k]] for k in range(count)), on whole rows of lanes.
_add_weighted_rows = cast(Any, intrinsic(_accumulate))


@inline
def _add_terms(terms: _Terms, node: int, values: Reals) -> None:
    first = terms.starts[node]
    _add_weighted_rows(
        pointer(values, node * values.shape[1]),
        pointer(values, 0),
        pointer(terms.nodes, first),
        pointer(terms.weights, first),
        terms.starts[node + 1] - first,
    )


@inline
def _largest_source(network: TapedNetwork, node: int, values: Reals, lane: int) -> int:
    terms = network.sources
    largest = terms.nodes[terms.starts[node]]
    for k in range(terms.starts[node], terms.starts[node + 1]):
        source = terms.nodes[k]
        if source != _ONES and abs(values[source, lane]) > abs(values[largest, lane]):
            largest = source
    return int(largest)


@inline
def _evaluate(network: TapedNetwork, block: Reals, values: Reals, derivatives: Reals) -> None:
    """Fill in each node's value, and the derivative of each activation."""
    lanes = values.shape[1]
    flat = pointer(values, 0)
    for k in range(values.size):
        flat[k] = 0
    for lane in range(lanes):
        values[_ONES, lane] = 1
    for k in range(len(network.reads)):
        for lane in range(lanes):
            values[network.reads[k, 0], lane] = block[network.reads[k, 1] * lanes + lane]
    for node in range(1, len(network.kinds)):
        if network.kinds[node] == _PEAK:
            for lane in range(lanes):
                values[node, lane] = abs(values[_largest_source(network, node, values, lane), lane])
            continue
        _add_terms(network.sources, node, values)
        if network.kinds[node] == _SILU:
            for lane in range(lanes):
                x = values[node, lane]
                sigmoid = 1 / (1 + math.exp(-x))
                values[node, lane] = x * sigmoid
                derivatives[node, lane] = sigmoid * (1 + x * (1 - sigmoid))


@inline
def run_network(network: TapedNetwork, block: Reals, values: Reals, derivatives: Reals) -> None:
    """Write the network's outputs into a block. The other two are (nodes, lanes) of scratch."""
    _evaluate(network, block, values, derivatives)
    lanes = values.shape[1]
    for k in range(len(network.writes)):
        for lane in range(lanes):
            block[network.writes[k, 1] * lanes + lane] = values[network.writes[k, 0], lane]


@inline
def run_adjoint(
    network: TapedNetwork,
    block: Reals,
    shadow: int,
    values: Reals,
    derivatives: Reals,
    gradients: Reals,
) -> None:
    """Carry a block's gradients, which start at row `shadow`, from the outputs to the inputs."""
    _evaluate(network, block, values, derivatives)
    lanes = values.shape[1]
    flat = pointer(gradients, 0)
    for k in range(gradients.size):
        flat[k] = 0
    for k in range(len(network.writes)):
        for lane in range(lanes):
            at = (shadow + network.writes[k, 1]) * lanes + lane
            gradients[network.writes[k, 0], lane] += block[at]
            block[at] = 0
    for node in range(len(network.kinds) - 1, 0, -1):
        _add_terms(network.uses, node, gradients)
        if network.kinds[node] == _SILU:
            for lane in range(lanes):
                gradients[node, lane] *= derivatives[node, lane]
        elif network.kinds[node] == _PEAK:
            for lane in range(lanes):
                source = _largest_source(network, node, values, lane)
                sign = math.copysign(1, values[source, lane])
                gradients[source, lane] += sign * gradients[node, lane]
    for k in range(len(network.reads)):
        for lane in range(lanes):
            at = (shadow + network.reads[k, 1]) * lanes + lane
            block[at] += gradients[network.reads[k, 0], lane]
