"""Tables for the terminal."""

from collections.abc import Iterable, Sequence


def columns(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The first column is set to the left, and the others to the right. Floats get four digits."""
    cells = [[f"{v:.4g}" if isinstance(v, float) else str(v) for v in r] for r in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells)
    return "\n".join("  ".join(line).rstrip() for line in lines)
