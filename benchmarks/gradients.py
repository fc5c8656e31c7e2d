"""Gradients against finite differences over 20 beats, and what they cost.

python benchmarks/gradients.py [PRESET or FILE ...]
"""

import sys
import time

import numpy as np
import torch

import flapenv
from flapenv.engine.batch import Engine
from flapenv.vehicles.files import PRESETS

STEPS, VEHICLES = 40, 512


def worst_errors(name: str) -> list[tuple[float, str]]:
    """Of double precision and of single, each with its input. The differences are in double.

    They are along a random direction of each input in turn, for a random sum of outputs.
    """
    exact, single = (flapenv.Rollout(name, dtype=kind) for kind in (torch.float64, torch.float32))
    vehicle, random = exact.vehicle, np.random.default_rng(0)
    weights, given = torch.tensor(random.normal(size=(1 + STEPS, 4))), exact.parameters()
    for key, value in {
        "actions": 0.05 * random.normal(size=(1, STEPS, len(exact.action_names))),
        "velocity": 0.01 * vehicle.tip_speed * random.normal(size=3) + (vehicle.stroke.speed, 0, 0),
        "attitude": 0.02 * random.normal(size=4) + (1, 0, 0, 0),
    }.items():
        given[key] = torch.tensor(value, requires_grad=True)

    def loss(changes: dict[str, torch.Tensor], rollout: flapenv.Rollout = exact) -> torch.Tensor:
        actions, *start = (changes.pop(k, given[k]) for k in ("actions", "velocity", "attitude"))
        flown = rollout(
            actions,
            start=dict(zip(("velocity", "attitude"), start, strict=True)),
            parameters=changes,
            outputs=("position", "mean_aerodynamic_power"),
        )
        power = flown["mean_aerodynamic_power"][0, :, None] / vehicle.weight / vehicle.tip_speed
        return (torch.cat([flown["position"][0] / vehicle.wing.length, power], 1) * weights).sum()

    totals, errors = [loss(dict(given), each) for each in (exact, single)], []
    gradients = [torch.autograd.grad(total, list(given.values())) for total in totals]
    for (key, value), *own in zip(given.items(), *gradients, strict=True):
        size = value.detach().abs().max().item() or 1e-6 * vehicle.wing.length**2
        step = torch.tensor(1e-7 * size * np.array(random.normal(size=value.shape)))
        step *= (value != 0) | (not key.endswith("span"))
        try:
            with torch.no_grad():
                change = (loss({key: value + step}) - loss({key: value - step})).item() / 2
        except ValueError:  # it stands at a limit
            continue
        scale = abs(change) + 1e-10 * abs(totals[0].item())  # with the differences' rounding
        errors.append([(abs((each * step).sum().item() - change) / scale, key) for each in own])
    return [max(column) for column in zip(*errors, strict=True)]


def costs(name: str) -> list[float]:
    """Forward and back over a plain flight of the same batch: with no parameters, and with all."""
    rollout = flapenv.Rollout(name, threads=1)
    engine, everyone = Engine([rollout.vehicle] * VEHICLES, threads=1), np.ones(VEHICLES, bool)
    actions = torch.zeros(VEHICLES, STEPS, len(rollout.action_names), requires_grad=True)
    every = rollout.parameters()
    velocity, still = (rollout.vehicle.stroke.speed, 0, 0), actions.detach().numpy()[:, 0]

    def plain() -> None:
        engine.restart(everyone)
        engine.set("velocity", velocity)
        engine.launch(everyone)
        for _ in range(STEPS):
            engine.advance(rollout.step_samples, still)

    def both(parameters: dict[str, torch.Tensor]) -> None:
        flown = rollout(actions, start={"velocity": velocity}, parameters=parameters)
        flown["position"].sum().backward()

    calls = (plain, lambda: both({}), lambda: both(every))
    seconds = np.zeros((3, len(calls)))
    for attempt, which in np.ndindex(seconds.shape):
        began = time.process_time()
        calls[which]()
        seconds[attempt, which] = time.process_time() - began
    least = seconds.min(axis=0)
    return list(least[1:] / least[0])


if __name__ == "__main__":
    torch.set_num_threads(1)
    for preset in sys.argv[1:] or PRESETS:
        double, single = (f"{error:.1e} ({where})" for error, where in worst_errors(preset))
        print(f"{preset:<20} error {double}, in single precision {single}")
        print("{:<20} {:.1f} plain flights, {:.1f} with every parameter".format("", *costs(preset)))
