"""Regroup a kernel's sums into chains of fused multiply-adds, which changes only their rounding.

    x + (a b + c d)  ->  (x + a b) + c d

That makes two operations of three. Only a sum of products is opened, and only if nothing else uses
it, so a compensated sum survives. Two terms that mirror each other stay together, and so cancel.
"""

import functools
from collections.abc import Mapping

from flapenv.compiler.graph import Graph, Stores


def chained(graph: Graph, stores: Stores, ready: Mapping[int, int]) -> tuple[Graph, Stores]:
    """One kernel as a graph of its own, which loads the `ready` nodes from their rows."""
    chains = _Chains(graph, stores, ready)
    return chains.copy, {row: chains.new(node) for row, node in stores.items()}


class _Chains:
    """Copies a kernel's nodes, in their order."""

    def __init__(self, graph: Graph, stores: Stores, ready: Mapping[int, int]) -> None:
        self._graph, self._ready = graph, ready
        self._uses = graph.uses(stores, ready)
        self.copy = Graph((), (), graph.double)
        self._copies: dict[int, int] = {}
        for index in sorted(self._uses):
            self._copies[index] = self._copied(index)

    def new(self, node: int) -> int:
        return self._copies[node] if node > 0 else -self._copies[-node]

    def _copied(self, index: int) -> int:
        copy, node = self.copy, self._graph.nodes[index]
        if index in self._ready:
            node = node._replace(op="load", inputs=(), value=self._ready[index])
        if not node.inputs:
            copy.nodes.append(node)  # with its own depth and shape
            return len(copy.nodes) - 1
        if node.op == "add":
            return functools.reduce(copy.add, map(self.new, self._terms(*node.inputs)))
        inputs = map(self.new, node.inputs)
        return copy.mul(*inputs) if node.op == "mul" else copy.node(node.op, *inputs)

    def _terms(self, first: int, second: int) -> list[int]:
        """Of the sum of these, in the order in which to add them."""
        early, late = sorted((first, second), key=self._rank)
        if self._rank(early) != self._rank(late):
            for start, rest in ((early, late), (late, early)):
                if len(self._products(rest)) > 1 and self._products(start) != [start]:
                    return [start, *sorted(self._products(rest), key=self._rank)]
        return [first, second]

    def _products(self, signed: int) -> list[int]:
        """A node's terms, if it is a product or a sum of unlike ones, and is used only once."""
        node = self._graph.nodes[abs(signed)]
        if node.fixed or self._uses[abs(signed)] > 1:
            return []
        if node.op == "mul":
            return [signed]
        if node.op != "add" or len(set(map(self._rank, node.inputs))) == 1:
            return []
        first, second = (self._products(term if signed > 0 else -term) for term in node.inputs)
        return first + second if first and second else []

    def _rank(self, signed: int) -> tuple[int, int]:
        """An order that is the same on the left and the right: what is ready soonest is first."""
        node = self._graph.nodes[abs(signed)]
        return node.depth, node.shape
