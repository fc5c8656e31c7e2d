"""From a graph to LLVM functions on explicit vectors, one lane for each vehicle.

A function takes one block of memory, in which row k is a vector. It reads every row as it was
before the call. LLVM reassociates nothing, and the choice of fused multiply-adds is made here, so
a result depends on neither the width of the vectors nor the mood of an optimiser.
"""

import heapq
import platform
import struct
from collections.abc import Mapping

from flapenv.compiler.chains import chained
from flapenv.compiler.graph import Graph, Stores

_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_TESTS = {*_COMPARISONS, "and", "or", "not"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "round": "rint"}
# Tuned for Zen, LLVM orders a kernel twice. That takes a quarter longer, and flight is no faster.
_TUNING = '"tune-cpu"="generic"' if platform.machine().lower() in ("x86_64", "amd64") else ""


def hoist(graph: Graph, functions: list[Stores], first_row: int) -> dict[int, int]:
    """A new row for each value that the functions need and that follows from parameters alone."""
    rows: dict[int, int] = {}
    waiting, seen = [abs(node) for stores in functions for node in stores.values()], set()
    waiting.reverse()
    while waiting:
        if (index := waiting.pop()) in seen:
            continue
        seen.add(index)
        node = graph.nodes[index]
        if not node.fixed:
            waiting += map(abs, node.inputs)
        elif node.inputs or (node.op == "constant" and node.value):  # a row needs no register
            rows[index] = first_row + len(rows)
    return rows


def _types(graph: Graph, lanes: int) -> tuple[str, str, str]:
    """Of numbers, of tests and in intrinsics' names. A vector holds half as many doubles."""
    count, kind, bits = (lanes // 2, "double", 64) if graph.double else (lanes, "float", 32)
    return f"<{count} x {kind}>", f"<{count} x i1>", f"v{count}f{bits}"


def lower(
    graph: Graph, functions: Mapping[str, tuple[Stores, Mapping[int, int]]], lanes: int
) -> str:
    """A module with a function for each name, from its stores and its ready-made nodes' rows."""
    vector, _, suffix = _types(graph, lanes)
    lines = [f"declare {vector} @llvm.{name}.{suffix}({vector})" for name in _INTRINSICS.values()]
    lines.append(f"declare {vector} @llvm.fmuladd.{suffix}({vector}, {vector}, {vector})")
    for name, (stores, ready) in functions.items():
        # LLVM reads a row again, rather than spill a copy of it, only if that cannot fault.
        block = f"ptr noalias dereferenceable({2**30}) align {4 * lanes} %block"
        lines.append(f"define void @{name}({block}) #0 {{")
        lines += _FunctionWriter(*chained(graph, stores, ready), lanes).lines
        lines += ["ret void", "}"]
    # On a stack that is not aligned, spilled vectors straddle cache lines in some processes.
    stack, width = 'alignstack=64 "stackrealign"', f'"min-legal-vector-width"="{32 * lanes}"'
    lines.append(f"attributes #0 = {{ nounwind {stack} {width} {_TUNING} }}")
    return "\n".join([*lines, "!0 = !{}"])


def _in_order(needs: Mapping[int, set[int]]) -> list[int]:
    """As given, but first whatever is the last use of a value: that spills the fewest registers."""
    users: dict[int, set[int]] = {index: set() for index in needs}
    for index, inputs in needs.items():
        for each in inputs:
            users[each].add(index)
    done: dict[int, None] = {}
    waiting = [(0, index) for index in needs]  # a heap, by registers freed and then by place
    while waiting:
        if (index := heapq.heappop(waiting)[1]) in done:
            continue
        done[index], affected = None, set(users[index])
        for each in needs[index]:
            users[each].remove(index)
            affected |= users[each] if len(users[each]) == 1 else set()
        for user in affected:
            if all(each in done for each in needs[user]):
                heapq.heappush(waiting, (-sum(len(users[k]) == 1 for k in needs[user]), user))
    return list(done)


class _FunctionWriter:
    def __init__(self, graph: Graph, stores: Stores, lanes: int) -> None:
        self._graph, self._stores = graph, stores
        self._vector, self._mask, self._suffix = _types(graph, lanes)
        self.lines: list[str] = []
        self._names: dict[int, str] = {}
        self._uses = graph.uses(stores)
        # Of the nodes that are loaded.
        self._rows = {
            k: int(graph.nodes[k].value) for k in self._uses if graph.nodes[k].op == "load"
        }
        steps = {index: self._fused(index) for index in self._uses if index not in self._rows}
        absorbed = {product for product, _ in steps.values()}
        loaded = {row: index for index, row in self._rows.items()}
        targets: dict[int, list[int]] = {}
        for row, node_index in stores.items():
            targets.setdefault(abs(node_index), []).append(row)
        computed = {k for k in steps.keys() - absorbed if graph.nodes[k].op != "constant"}
        needs = {k: computed.intersection(map(abs, steps[k][1])) for k in sorted(computed)}
        for index in (*sorted(self._uses.keys() - absorbed - computed), *_in_order(needs)):
            if index in steps:
                self._names[index] = self._compute(index, *steps[index])
            for row in targets.get(index, ()):
                if row in loaded:
                    self._name(loaded[row])  # read before it is overwritten
                value = self._number(stores[row])
                # Or LLVM would make it a masked store, which takes ten times as long on Zen.
                kept = graph.nodes[index].op == "select" and row in loaded
                store = "store volatile" if kept else "store"
                self.lines.append(f"{store} {self._vector} {value}, ptr {self._address(row)}")

    def _fused(self, index: int) -> tuple[int, tuple[int, ...]]:
        """The product, if any, that this node absorbs, and the inputs that it then has."""
        nodes, node = self._graph.nodes, self._graph.nodes[index]
        if node.op != "add":
            return 0, node.inputs
        products = [
            (nodes[abs(term)].depth, nodes[abs(term)].shape, term, other)
            for term, other in (node.inputs, node.inputs[::-1])
            if nodes[abs(term)].op == "mul" and self._uses[abs(term)] == 1
        ]
        # Two products that mirror each other must round alike, or they would not cancel.
        if not products or (len(products) == 2 and products[0][:2] == products[1][:2]):
            return 0, node.inputs
        *_, term, other = max(products)
        first, second = nodes[abs(term)].inputs
        return abs(term), (first if term > 0 else -first, second, other)

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _address(self, row: int) -> str:
        return self._emit(f"getelementptr {self._vector}, ptr %block, i64 {row}")

    def _name(self, index: int) -> str:
        if index not in self._names:
            row = self._rows[index]
            # A row that cannot change may be read again, where it would otherwise be spilled.
            note = "" if row in self._stores else ", !invariant.load !0"
            self._names[index] = self._emit(f"load {self._vector}, ptr {self._address(row)}{note}")
        return self._names[index]

    def _is_test(self, index: int) -> bool:
        return self._graph.nodes[abs(index)].op in _TESTS

    def _number(self, index: int) -> str:
        name = self._name(abs(index))
        if self._is_test(index):
            name = self._emit(f"uitofp {self._mask} {name} to {self._vector}")
        return name if index > 0 else self._emit(f"fneg {self._vector} {name}")

    def _truth(self, index: int) -> str:
        name = self._name(abs(index))
        if self._is_test(index):
            return name
        return self._emit(f"fcmp une {self._vector} {name}, zeroinitializer")

    def _compute(self, index: int, product: int, inputs: tuple[int, ...]) -> str:
        node, vector, mask = self._graph.nodes[index], self._vector, self._mask
        op = node.op
        if op == "constant" and self._graph.double:
            return f"splat (double 0x{struct.pack('>d', node.value).hex()})"
        if op == "constant":
            (single,) = struct.unpack("f", struct.pack("f", node.value))
            return f"splat (float 0x{struct.pack('>d', single).hex()})"
        if op == "not":
            return self._emit(f"xor {mask} {self._truth(inputs[0])}, splat (i1 true)")
        if op in ("and", "or"):
            return self._emit(f"{op} {mask} {', '.join(map(self._truth, inputs))}")
        test = self._truth(inputs[0]) if op == "select" else ""
        values = [self._number(each) for each in inputs[bool(test) :]]
        typed = ", ".join(f"{vector} {value}" for value in values)
        if product or op in _INTRINSICS:
            name = "fmuladd" if product else _INTRINSICS[op]
            return self._emit(f"call {vector} @llvm.{name}.{self._suffix}({typed})")
        if op in ("min", "max"):
            order = "olt" if op == "min" else "ogt"
            test = self._emit(f"fcmp {order} {vector} {', '.join(values)}")
        if test:
            return self._emit(f"select {mask} {test}, {typed}")
        name = f"fcmp {_COMPARISONS[op]}" if op in _COMPARISONS else f"f{op}"
        return self._emit(f"{name} {vector} {', '.join(values)}")
