"""A timing study's findings in words, for its page and for the terminal."""

import math
from typing import Any

Result = dict[str, Any]


def span(interval: list[float | None], form: str = ".1f") -> str:
    low, high = interval
    if low is None:
        return "unbounded" if high is None else f"at most {high:{form}}"
    return f"at least {low:{form}}" if high is None else f"{low:{form}} to {high:{form}}"


def margin_ms(value: float, is_lower_bound: bool, form: str = ".1f") -> str:
    return f"{'at least ' if is_lower_bound else ''}{value:{form}} ms"


def remarks(controller: Result, units: str) -> list[str]:
    """What a reader of this controller's margin must know."""
    found = [f"tuned {name} = {value}" for name, value in controller["tuned"].items()]
    if controller["margin_is_lower_bound"]:
        found.append("no delay in the sweep is known to fail")
    failure = controller["first_failure"]
    if not controller["has_feedback"]:
        found.append("it has no feedback, and so no delay margin: a delay only shifts its commands")
    elif failure:
        how = _failure(failure, controller["error_bound"], units)
        if controller["delay_margin_ms"] is None:
            found.append(f"fails at the smallest delay, where {how}{_lateness(failure)}")
        else:
            found.append(f"at {failure['delay_ms']:.1f} ms, {how}")
    truth = controller["truth"]
    if truth:
        verdict = "agrees" if truth["agrees"] else "disagrees"
        where = "near the margin" if controller["has_feedback"] else "at the smallest delay"
        how = "" if truth["agrees"] else f": {_widest_gap(truth)}"
        found.append(f"its truth, {truth['name']}, {verdict} {where} on {checked(truth)}{how}")
    return found


def checked(truth: Result) -> str:
    """How much was flown in a surrogate's truth."""
    return f"{truth['seeds']} seeds of {truth['beats']:.0f} wingbeats"


def _widest_gap(truth: Result) -> str:
    def rates(point: Result) -> list[float]:
        return [point[side]["pass_rate"] for side in ("truth", "surrogate")]

    point = max(truth["points"], key=lambda each: max(rates(each)) - min(rates(each)))
    true, learned = rates(point)
    return f"at {point['delay_ms']:.1f} ms, {true:.0%} pass in it and {learned:.0%} on the model"


def _failure(failure: Result, error_bound: float | None, units: str) -> str:
    ways = [f"{count} ended as {reason}" for reason, count in failure["ended_early"].items()]
    count = failure["too_far_off"]
    if count and error_bound:
        error = f"{failure['median_rms_error']:.3g} {units}".rstrip()
        ways.append(
            f"{count} had an RMS error over the bound of {error_bound:.3g} (median {error})"
        )
    elif count:
        ways.append(f"{count} ended outside the task's tolerance")
    return f"of {failure['seeds']:,} flights, {' and '.join(ways)}"


def _lateness(failure: Result) -> str:
    """What the loop itself does there, since its own delay may be the cause."""
    age = failure["age_median_ms"]
    if age is None or math.isnan(age):
        return ", and no command ever took force"
    words = f", with commands {age:,.1f} ms old"
    if failure["missed_deadlines"]:
        words += f" and {failure['missed_deadlines']:.3g} missed deadlines a flight"
    return words
