"""Each preset's gradients against finite differences over 20 beats, and what they cost."""

import sys
import time

import numpy as np
import torch

import flapenv
from flapenv.engine.batch import Engine
from flapenv.vehicles.files import PRESETS

STEPS, VEHICLES = 40, 512


def worst_error(name: str) -> tuple[float, str]:
    """Along a random direction of each input in turn, for a random sum of outputs."""
    rollout, random = flapenv.Rollout(name, dtype=torch.float64), np.random.default_rng(0)
    vehicle, weights = rollout.vehicle, torch.tensor(random.normal(size=(1 + STEPS, 4)))
    given = rollout.parameters()
    for key, value in {
        "actions": 0.05 * random.normal(size=(1, STEPS, len(rollout.action_names))),
        "velocity": 0.01 * vehicle.tip_speed * random.normal(size=3) + (vehicle.stroke.speed, 0, 0),
        "attitude": 0.02 * random.normal(size=4) + (1, 0, 0, 0),
    }.items():
        given[key] = torch.tensor(value, requires_grad=True)

    def loss(changes: dict[str, torch.Tensor]) -> torch.Tensor:
        actions, *start = (changes.pop(k, given[k]) for k in ("actions", "velocity", "attitude"))
        flown = rollout(
            actions,
            start=dict(zip(("velocity", "attitude"), start, strict=True)),
            parameters=changes,
            outputs=("position", "mean_aerodynamic_power"),
        )
        power = flown["mean_aerodynamic_power"][0, :, None] / vehicle.weight / vehicle.tip_speed
        return (torch.cat([flown["position"][0] / vehicle.wing.length, power], 1) * weights).sum()

    total, errors = loss(dict(given)), []
    total.backward()
    for key, value in given.items():
        size = value.detach().abs().max().item() or 1e-6 * vehicle.wing.length**2
        step = torch.tensor(1e-7 * size * np.array(random.normal(size=value.shape)))
        step *= (value != 0) | (not key.endswith("span"))
        try:
            with torch.no_grad():
                change = (loss({key: value + step}) - loss({key: value - step})).item() / 2
        except ValueError:  # it stands at a limit
            continue
        rounding = 1e-10 * abs(total.item())
        errors.append(
            (abs((value.grad * step).sum().item() - change) / (abs(change) + rounding), key)
        )
    return max(errors)


def cost(name: str) -> float:
    """Forward and back, with three parameters, over a plain flight of the same batch."""
    rollout = flapenv.Rollout(name, threads=1)
    engine, everyone = Engine([rollout.vehicle] * VEHICLES, threads=1), np.ones(VEHICLES, bool)
    actions = torch.zeros(VEHICLES, STEPS, len(rollout.action_names), requires_grad=True)
    parameters = rollout.parameters("body.mass", "wing.trailing_edge", "wing.coefficients.lift")
    velocity, still = (rollout.vehicle.stroke.speed, 0, 0), actions.detach().numpy()[:, 0]

    def plain() -> None:
        engine.restart(everyone)
        engine.set("velocity", velocity)
        engine.launch(everyone)
        for _ in range(STEPS):
            engine.advance(rollout.step_samples, still)

    def both() -> None:
        flown = rollout(actions, start={"velocity": velocity}, parameters=parameters)
        flown["position"].sum().backward()

    seconds = np.zeros((2, 2))
    for attempt, which in np.ndindex(seconds.shape):
        began = time.process_time()
        (plain, both)[which]()
        seconds[attempt, which] = time.process_time() - began
    return float(seconds[:, 1].min() / seconds[:, 0].min())


if __name__ == "__main__":
    torch.set_num_threads(1)
    for preset in sys.argv[1:] or PRESETS:
        error, where = worst_error(preset)
        print(f"{preset:<20} error {error:.1e} ({where}), {cost(preset):.1f} plain flights")
