"""A report as one self-contained HTML file. Everything put on it is escaped."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from html import escape
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from flaplog.files import new_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1 }
table { border-collapse: collapse; margin: 1rem 0; display: block; overflow-x: auto }
th, td { padding: .2rem .8rem; text-align: left; border-bottom: 1px solid #e6e9ee }
.number { text-align: right; font-variant-numeric: tabular-nums }
figure { margin: 1.5rem 0 }
img { max-width: 100% }
figcaption { color: #525c6b; font-size: .9rem }
"""


class Page:
    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
        """Numbers are shown to four significant digits, and None as a dash."""
        head, *body = [list(row) for row in (header, *rows)]
        numeric = {i for row in body for i, value in enumerate(row) if isinstance(value, Real)}

        def line(tag: str, row: list[object]) -> str:
            cells = (
                f'<{tag} class="{"number" if i in numeric else "text"}">{_cell(value)}</{tag}>'
                for i, value in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        lines = [line("th", head), *(line("td", row) for row in body)]
        self._parts += ["<table>", *lines, "</table>"]

    def figure(self, figure: Figure, caption: str) -> None:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        self._parts.append(
            f'<figure><img alt="{escape(caption)}" width="{figure.get_figwidth() * 96:.0f}" '
            f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
            f"<figcaption>{escape(caption)}</figcaption></figure>"
        )

    def write(self, path: str | PathLike[str], *, replace: bool = False) -> Path:
        """Write the page whole or not at all. An existing file is refused unless `replace`."""
        head = (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{self._title}</title><style>{_STYLE}</style></head>"
            f"<body><h1>{self._title}</h1>"
        )
        with new_file(path, replace=replace) as file:
            file.write("\n".join([head, *self._parts, "</body></html>\n"]).encode())
        return Path(path)


def _cell(value: object) -> str:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{int(value):,}"
    if isinstance(value, Real) and not isinstance(value, bool):
        return f"{float(value):.4g}"
    return "&ndash;" if value is None else escape(str(value))
