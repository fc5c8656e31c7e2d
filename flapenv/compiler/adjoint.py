"""Reverse-mode differentiation of kernels, on the graph that they are lowered from.

Row k + `shadow` holds the gradient with respect to row k. A kernel's adjoint reads the rows as
they were before the kernel ran, and carries the gradients from after it to before it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

from flapenv.compiler.graph import Graph, Stores

_FLAT = {"lt", "le", "eq", "ne", "and", "or", "not", "floor", "round", "constant"}
_TINY = 1e-18  # keeps the derivative of a root or an angle finite where it has none


def dependents(graph: Graph, programs: Iterable[Stores], varied: Collection[int]) -> set[int]:
    """The nodes that may change smoothly with the `varied` rows, however the kernels are run."""
    stores, rows, found = [s for each in programs for s in each.items()], set(varied), set[int]()
    while True:
        for index, node in enumerate(graph.nodes):
            if node.op == "load":
                moves = node.value in rows
            else:
                inputs = node.inputs[node.op == "select" :]
                moves = node.op not in _FLAT and not found.isdisjoint(map(abs, inputs))
            if moves:
                found.add(index)
        if not (more := {row for row, node in stores if abs(node) in found} - rows):
            return found
        rows |= more


def adjoint(
    graph: Graph, stores: Stores, ready: Mapping[int, int], active: set[int], shadow: int
) -> Stores:
    """The stores of a kernel's adjoint.

    `ready` are the nodes that the kernel loads ready-made, and `active` the `dependents`.
    """
    sums: dict[int, int] = {}
    found = {row + shadow: graph.constant(0) for row in stores}

    def give(node: int, gradient: int) -> None:
        if abs(node) in active:
            signed, index = gradient if node > 0 else -gradient, abs(node)
            sums[index] = graph.add(sums[index], signed) if index in sums else signed

    for row, node in stores.items():
        give(node, graph.load(row + shadow))
    for index in range(max(sums, default=0), 0, -1):
        if index not in sums:
            continue
        if index in ready or graph.nodes[index].op == "load":
            row = ready.get(index, int(graph.nodes[index].value))
            total = sums[index]
            found[row + shadow] = (
                total if row in stores else graph.add(graph.load(row + shadow), total)
            )
        else:
            for node, gradient in _shares(graph, index, sums[index]):
                give(node, gradient)
    return found


def _shares(graph: Graph, index: int, gradient: int) -> Iterator[tuple[int, int]]:
    """What each input of a node gets of its gradient."""
    op, inputs = graph.meanings.get(index) or graph.nodes[index][:2]
    first, last, zero, mul = inputs[0], inputs[-1], graph.constant(0), graph.mul
    if op == "add":
        yield from ((first, gradient), (last, gradient))
    elif op == "mul":
        yield from ((first, mul(gradient, last)), (last, mul(gradient, first)))
    elif op == "div":  # a reciprocal. In this order, no square of it can overflow.
        yield last, -mul(mul(gradient, index), index)
    elif op == "sqrt":
        root = graph.node("max", index, graph.constant(_TINY))
        yield first, mul(gradient, graph.div(graph.constant(0.5), root))
    elif op == "abs":
        yield first, graph.choose(graph.node("lt", zero, first), gradient)
        yield first, -graph.choose(graph.node("lt", first, zero), gradient)
    elif op in ("min", "max", "select"):
        # At a tie the first wins, so a value clipped at its very limit still has a derivative.
        test = first if op == "select" else graph.node("le", *inputs[:: 1 if op == "min" else -1])
        yield inputs[-2], graph.node("select", test, gradient, zero)
        yield last, graph.node("select", test, zero, gradient)
    elif op == "sin":
        yield first, mul(gradient, graph.sincos(first)[1])
    elif op == "cos":
        yield first, -mul(gradient, graph.sincos(first)[0])
    elif op == "atan2":
        squared = graph.add(mul(first, first), mul(last, last))
        share = graph.div(gradient, graph.node("max", squared, graph.constant(_TINY)))
        yield from ((first, mul(share, last)), (last, -mul(share, first)))
    else:
        raise NotImplementedError(f"{op} has no derivative")


def rows_read(graph: Graph, stores: Stores, ready: Collection[int]) -> set[int]:
    """The rows that these stores read, apart from those of the `ready` nodes."""
    needed = (graph.nodes[index] for index in graph.uses(stores, ready) if index not in ready)
    return {int(node.value) for node in needed if node.op == "load"}
