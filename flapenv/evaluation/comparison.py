"""Several surrogates' evaluations side by side."""

from flapenv.evaluation.feedback import gap, steered, verdict
from flapenv.evaluation.margins import margin_said
from flapenv.evaluation.tables import Result, Table
from flapenv.reports.page import Page

ABOUT = (
    "Each model was flown beside its own truth, on the same seeds. A gap is the largest under any "
    "controller, as a share of the truth's figure. The margin is the first controller's."
)
_HEADER = [
    *("model", "faithful", "truth", "gap in return", "gap in RMS error", "out of range"),
    *("delay margin", "true margin", "times as fast"),
]


def comparison(results: list[Result]) -> Table:
    """A row for each model."""
    return _HEADER, [_row(result) for result in results]


def _row(result: Result) -> list[object]:
    rows = steered(result["controllers"])
    gaps = []
    for figure in ("return", "rms_error"):
        shares = [share for row in rows if (share := gap(row, figure)) is not None]
        gaps.append(f"{max(shares, key=abs):+.1%}" if shares else "unknown")
    left, flown = (sum(row[name] for row in rows) for name in ("out_of_range", "flights"))
    margins = [
        margin_said(row, which)
        for row in result["delay_margins"][:1]
        for which in ("surrogate", "truth")
    ]
    return [
        result["surrogate"],
        "yes" if result["faithful"] else "NO",
        result["truth"],
        *gaps,
        f"{left} of {flown}",
        *(margins or ["not flown"] * 2),
        result["speed"]["surrogate"]["speedup"],
    ]


def comparison_page(results: list[Result]) -> Page:
    page = Page("Surrogates side by side")
    page.text(ABOUT)
    page.table(*comparison(results))
    for number, result in enumerate(results, 1):
        conclusion, *reasons = verdict(result)
        page.heading(f"{result['surrogate']}: {conclusion.rstrip(':')}")
        for reason in reasons:
            page.text(reason.strip())
        page.text(f"Its own report is in the folder {number}, beside this page.")
    return page
