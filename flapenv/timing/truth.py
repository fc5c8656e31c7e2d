"""Check a margin that was found on a surrogate against the physics that it learned from."""

from typing import Any

import numpy as np

from flapenv import intervals
from flapenv.aero.protocol import AERO_NAMES
from flapenv.learned.shipped import SURROGATES, locate
from flapenv.timing.margin import PASS
from flapenv.timing.sweep import Flier, Line, Wanted

AROUND = (0.75, 1.0, 1.25)  # times the margin
SLOW_SEEDS = 16  # in a truth other than the blade elements


def truth_of(flier: Flier) -> Flier | None:
    """None without a surrogate, or if it learned from measurements or from a user's plug-in."""
    # Of a model that was given as an object, the config has only the name of its class.
    if (surrogate := flier.config["surrogate"]) is None or surrogate.startswith("<"):
        return None
    import surrogates

    config = (
        surrogates.load_any(locate("surrogate", surrogate, SURROGATES)).description.config or {}
    )
    if config.get("aero") not in AERO_NAMES or config.get("surrogate") not in (None, *SURROGATES):
        return None
    env = {name: config.get(name) for name in ("aero", "surrogate")}
    env |= {name: flier.config[name] for name in ("mount", "action", "control_rate")}
    env |= {"vehicle": flier.vehicle, "sample_rate": 1000 / flier.sample_ms}
    pilot = flier.pilot.model_copy(update={"env": flier.pilot.env | env})
    return Flier(flier.study, flier.name, pilot)


def near_margin(margin_ms: float | None, line: Line, truth: Line) -> Wanted:
    """The same few delays and seeds in both."""
    flier, smallest = truth.flier, min(truth.flier.study.sweep.delay_ms)
    samples = np.multiply(AROUND, (margin_ms or 0) / flier.sample_ms).round()
    delays = sorted({max(smallest, float(count * flier.sample_ms)) for count in samples})
    quick = flier.config["aero"] == "blade-element"
    seeds = flier.study.first_seeds if quick else min(flier.study.first_seeds, SLOW_SEEDS)
    return [(each, delay, seeds) for each in (line, truth) for delay in delays]


def side_by_side(line: Line, truth: Line) -> dict[str, Any]:
    """They agree unless, at some delay, the same seeds pass clearly more often in one."""
    points, agrees = [], True
    for delay in sorted(truth.verdicts):
        gained = (truth.verdicts[delay] == PASS) * 1.0 - (line.verdicts[delay] == PASS)
        change = intervals.mean(gained)
        agrees &= change.low <= 0 <= change.high
        points.append({"delay_ms": delay, "truth": truth.row(delay), "surrogate": line.row(delay)})
    name = truth.flier.config["surrogate"] or truth.flier.config["aero"]
    return {"name": name, "agrees": agrees, "points": points}
