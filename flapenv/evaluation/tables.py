"""An evaluation's figures as tables, for its page and for the terminal."""

from typing import Any

from flapenv.timing.wording import span

Result = dict[str, Any]
Table = tuple[list[str], list[list[Any]]]  # the header, and the rows

LOAD_ERROR = "Load error"
DRIFT = "Drift (m)"
WAYS = {"open_loop": "Open loop", "controlled": "Under a controller"}
_UNITS = {"force": "N", "wing_moment": "N m", "vertical_velocity": "m/s"}
_ERRORS = {"rms_error": "RMS", "relative_error": "share", "r2": "R2"}
_SPEEDS = {
    "envs": "envs",
    "vehicle_step_us": "a vehicle's step",
    "single_step_us": "a single env's step",
    "speedup": "times as fast",
}


def tables(result: Result) -> dict[str, Table]:
    """A table under each heading, for whichever figures the result has."""
    found = _feedback(result.get("controllers", []))
    if result.get("delay_margins"):
        found["Delay margin (ms)"] = _margins(result["delay_margins"])
    if result.get("loads"):
        found[LOAD_ERROR] = _load_errors(result["loads"])
    if result.get("path"):
        found[f"Path over {result['path']['beats']} wingbeats (wing lengths)"] = _paths(result)
    flown = {title: result[way] for way, title in WAYS.items() if "return" in result.get(way, ())}
    if flown:
        found |= _outcomes(flown)
    if result.get("speed"):
        rows = [[label(k), *(each[key] for key in _SPEEDS)] for k, each in result["speed"].items()]
        found["Speed (microseconds of CPU)"] = (["", *_SPEEDS.values()], rows)
    return found


def label(physics: str) -> str:
    return physics.replace("blade_element", "blade elements").replace("_", " ")


def with_unit(name: str) -> str:
    return next((f"{name} ({unit})" for key, unit in _UNITS.items() if name.startswith(key)), name)


def _feedback(controllers: list[Result]) -> dict[str, Table]:
    header = ["", "true return", "its return", "true RMS error", "its RMS error", "out of range"]
    found: dict[str, Table] = {}
    for row in controllers:
        _, rows = found.setdefault(f"Under feedback on {row['task']}", (header, []))
        figures = [row[k][name] for name in ("return", "rms_error") for k in ("truth", "surrogate")]
        rows.append([row["controller"], *figures, f"{row['out_of_range']} of {row['flights']}"])
    return found


def _margins(margins: list[Result]) -> Table:
    def cells(row: Result, which: str) -> list[Any]:
        value = row[f"{which}_ms"]
        bounds = [value, row.get(f"{which}_at_most_ms")]
        shown = span(bounds) if row[f"{which}_is_lower_bound"] else value
        return [shown, span(row[f"{which}_interval_ms"])]

    rows = [
        [f"{row['controller']}, {row['task']}", *cells(row, "truth"), *cells(row, "surrogate")]
        for row in margins
    ]
    return ["", "truth", "95% interval", "surrogate", "95% interval"], rows


def _load_errors(loads: Result) -> Table:
    header = ["", *(f"{label(which)}: {what}" for which in loads for what in _ERRORS.values())]
    rows = [
        [with_unit(name), *(each[name][key] for each in loads.values() for key in _ERRORS)]
        for name in loads["surrogate"]
    ]
    return header, rows


def _paths(result: Result) -> Table:
    gaps = result["path"]["wing_lengths"]
    rows = [
        [label(which), len(each["flights"]), each["largest"], each["mean_largest"]]
        for which, each in gaps.items()
    ]
    return ["", "flights", "largest distance", "mean of each flight's largest"], rows


def _outcomes(flown: dict[str, Result]) -> dict[str, Table]:
    everyone = list(next(iter(flown.values()))["return"])
    others = [which for which in everyone if which != "truth"]
    drifts = [
        [title, int(beats), row["episodes"], *(row[which] for which in others)]
        for title, outcome in flown.items()
        for beats, row in outcome["drift_m"].items()
    ]
    returns = [[title, *outcome["return"].values()] for title, outcome in flown.items()]
    return {
        DRIFT: (["", "wingbeats", "episodes", *map(label, others)], drifts),
        "Return": (["", *map(label, everyone)], returns),
    }
