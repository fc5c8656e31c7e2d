"""The engine's own programs with their adjoints, as LLVM text for a `Tape`."""

from collections.abc import Collection, Sequence

import casadi as ca

from flapenv.compiler.adjoint import adjoint, dependents, rows_read
from flapenv.compiler.library import LANES, listed
from flapenv.compiler.lowering import hoist, lower
from flapenv.engine.equations.symbols import Symbols, graph_of
from flapenv.engine.layout import Layout
from flapenv.engine.programs import Tracer


def unaided(layout: Layout) -> tuple[ca.SX, Symbols]:
    """The rows' symbols, and their fields in a flight that is running and has no plug-in."""
    s = Symbols(layout)
    rows, s.rows = s.rows, ca.SX(s.rows)
    for name, place in layout.places.items():
        if name == "running" or name.startswith("residual_"):
            s.rows[list(place.rows)] = float(name == "running")
    return rows, s


def translate(
    layout: Layout,
    tracers: Sequence[Tracer],
    names: Collection[str],
    varied: Collection[int],
    double: bool,
) -> tuple[str, int]:
    """Each named program, `back_NAME`, and the list `kept_NAME` of the changing rows that it reads.

    The list `changing` has all rows that they write, and `shadow` the first row of gradients.
    """
    rows, s = unaided(layout)
    found = [(name, p) for tracer in tracers for name, p in tracer(s).items() if name in names]
    assert sorted(name for name, _ in found) == sorted(names), "each needs one program"
    graph, programs = graph_of(layout, rows, dict(found), double)
    active = dependents(graph, programs.values(), varied)
    ready = hoist(graph, list(programs.values()), layout.size)
    shadow, derived = layout.size + len(ready), {row: node for node, row in ready.items()}
    backs = {name: adjoint(graph, each, ready, active, shadow) for name, each in programs.items()}
    extra = [node for node in hoist(graph, list(backs.values()), 0) if node not in ready]
    both = ready | {node: 2 * shadow + k for k, node in enumerate(extra)}

    functions = {name: (stores, ready) for name, stores in programs.items()}
    functions |= {f"back_{name}": (stores, both) for name, stores in backs.items()}
    functions["derive"] = ({row: node for node, row in both.items()}, {})
    functions["back_derive"] = (adjoint(graph, derived, {}, active, shadow), {})
    changing = {row for stores in programs.values() for row in stores}
    lists = {f"kept_{n}": rows_read(graph, stores, both) & changing for n, stores in backs.items()}
    lists |= {"kept_derive": set(), "changing": changing, "shadow": {shadow}}
    lines = [listed(name, sorted(numbers)) for name, numbers in lists.items()]
    return "\n".join([lower(graph, functions, LANES), *lines]), 2 * shadow + len(extra)
