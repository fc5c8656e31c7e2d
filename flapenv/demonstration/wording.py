"""The demo's findings in sentences, for its page and for the terminal."""

from typing import Any

from flapenv.evaluation.feedback import gap
from flapenv.timing.wording import margin_ms, span

PLACES = ("physics", "surrogate")


def flow(result: dict[str, Any]) -> str:
    errors = result["flow"]["force_error"]
    return (
        "Real flow: against the flow solver's force on a hovering robot, the shipped surrogate is "
        f"off by {errors['surrogate']:.0%}, and the default physics by "
        f"{errors['blade_element']:.0%}."
    )


def headline(result: dict[str, Any]) -> str:
    loop = result["closed_loop"]
    left = f"{loop['out_of_range']} of {loop['flights']} flights left what the model has learned"
    if gap(loop, "return") is None:
        return f"Closed loop: nothing can be compared, since {left}."
    own, true = loop["surrogate"], loop["truth"]
    return (
        f"Closed loop: the learned controller earns a reward of {own['return']:.1f} a flight on "
        f"the learned dynamics, and {true['return']:.1f} in the physics "
        f"({gap(loop, 'return'):+.1%}). Its RMS error is "
        f"{own['rms_error']:.3f} and {true['rms_error']:.3f} m/s ({gap(loop, 'rms_error'):+.1%}), "
        f"and {left}."
    )


def margins(result: dict[str, Any]) -> str:
    def margin(place: str) -> str:
        value = result["delay_margin_ms"][place]
        if value is None:
            return "none"
        interval = span(result["delay_margin_interval_ms"][place], ".0f")
        figure = margin_ms(value, result["margin_is_lower_bound"][place], ".0f")
        return f"{figure} (95% interval {interval})"

    return (
        f"Delay margin: {margin('surrogate')} on the learned dynamics, and {margin('physics')} in "
        "the physics."
    )


def speeds(result: dict[str, Any]) -> str:
    own, hover = result["step_us"], result["hover_step_us"]
    return (
        f"Speed: a vehicle's sample takes {own['surrogate']:.2g} us on this model and "
        f"{own['physics']:.2g} us in the physics. A whole step of hover takes "
        f"{hover['surrogate']:.2g} us on the shipped model and {hover['physics']:.2g} us in the "
        "physics."
    )
