"""Differentiate through flight: which parameters matter, then find a robot's from its path."""

import torch

import flapenv

rollout = flapenv.Rollout("hummingbird")
torch.manual_seed(0)
actions = 0.1 * torch.randn(16, 8, len(rollout.action_names))  # 16 flights of four wingbeats

# One backward pass gives the effect of every parameter, geometry included.
parameters = rollout.parameters("body.mass", "wing.span", "wing.trailing_edge", "stroke.amplitude")
height = rollout(actions, parameters=parameters)["position"][:, -1, 2].mean()
height.backward()
for name, value in parameters.items():
    print(f"1% more {name} ends {10 * (value.grad * value.detach()).sum():+.2f} mm higher.")

# These flights stand in for a laboratory's motion capture of a robot that differs from its file.
truth = {"body.mass": 0.0135, "wing.coefficients.drag": 1.2, "body.inertia.1": 5e-6}
measured = rollout(actions, parameters=truth, outputs=("position", "attitude"))
nominal = {name: value.detach() for name, value in rollout.parameters(*truth).items()}
logs = torch.zeros(len(truth), requires_grad=True)
optimiser = torch.optim.LBFGS([logs], max_iter=40, line_search_fn="strong_wolfe")


def guess() -> dict[str, torch.Tensor]:
    return {name: nominal[name] * log.exp() for name, log in zip(truth, logs, strict=True)}


def misfit() -> torch.Tensor:
    optimiser.zero_grad()
    flown = rollout(actions, parameters=guess(), outputs=measured)
    loss = ((flown["position"] - measured["position"]) / 0.07).square().mean()
    loss = 100 * (loss + (flown["attitude"] - measured["attitude"]).square().mean())
    loss.backward()
    return loss


optimiser.step(misfit)
for name, value in guess().items():
    print(f"{name}: {value.item():.4g}, where the truth is {truth[name]:.4g}.")
