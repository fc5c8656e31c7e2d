"""Fit one network of a dynamics model.

Gradient descent learns the end of a stride. The samples inside it, which no later call depends on,
are then solved for by least squares on the same features.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from surrogates.budget import Budget
from surrogates.fitting import fit
from surrogates.soap import MOMENTUM
from surrogates.stepwise.backbone import WINDOW
from surrogates.stepwise.dynamics import LEAST_SCALE, SKETCH, StrideNetwork

INSIDE_SHARE = 1 / 8  # of a batch: the calls whose samples inside are learned too
INSIDE_WEIGHT = 0.3
KNEE = 0.003  # of an output's spread: larger errors cost in proportion, so crashes do not dominate
# In `relative` training, errors of over this share of the spread cost by their logarithm.
FINE = 0.005
# The share of held-out calls with a novelty of under 1: the first, or more while errors are small.
FAMILIAR = (0.95, 0.97, 0.98, 0.99, 0.995)
FEWEST = 20  # calls that it takes to tell whether errors are small
_PART = 1024  # calls at once outside training
_VALIDATED = 0.2  # the share of the held-out calls in each validation
_FIRST_READING = 0.02  # the spread of the first weights on a sequence network's outputs


class CallExamples(NamedTuple):
    """Examples of a network's calls. Tensors are (n, 2, ...): the even half, and the odd."""

    inputs: Tensor  # column 0 is spare
    ends: Tensor  # the outputs at the stride's last sample
    age: Tensor  # (n,): how many of the calls before each are its own flight's
    detailed: Tensor  # (m,): the calls whose every sample is known
    inside: Tensor  # (m, 2, span, outputs)


class Lessons(NamedTuple):
    """What one network learns from. `importance` and `tolerance` are (2, outputs)."""

    train: CallExamples
    val: CallExamples
    importance: Tensor  # what each error costs
    tolerance: Tensor  # up to which an error counts as small


class _Head(nn.Module):
    """A linear fit of the inputs, and a trained map from the features to what that leaves."""

    def __init__(self, network: StrideNetwork, inputs: Tensor, targets: Tensor) -> None:
        super().__init__()
        self.linear = _solve(inputs, targets, torch.ones(inputs.shape[1]))
        spread = (targets - inputs @ self.linear).square().mean(1, keepdim=True).sqrt()
        self.used = (spread > 0).float()
        floor = 1e-4 * targets.square().mean(1, keepdim=True).sqrt()
        self.spread = spread.maximum(floor).clamp(min=1e-20)
        first = torch.zeros(2, network.size, targets.shape[2])
        # A sequence network may start at zero too, and then neither would get a gradient.
        first[:, network.stride.inputs : network.given].normal_(std=_FIRST_READING)
        self.halves = nn.ParameterList(half.clone() for half in first * self.used)

    def adopt(self, weights: Tensor) -> None:
        """Start from these, which give the outputs in their own units."""
        with torch.no_grad():
            changes = self.used * (weights / self.spread - self.weights())
            for half, change in zip(self.halves, changes, strict=True):
                half += change

    def weights(self) -> Tensor:
        """From the features to the outputs, in units of their spread."""
        rest = self.halves[0].shape[0] - self.linear.shape[1]
        return torch.stack(list(self.halves)) + nn.functional.pad(
            self.linear / self.spread, (0, 0, 0, rest)
        )

    def errors(self, features: Tensor, targets: Tensor) -> Tensor:
        return self._errors(features @ self.weights(), targets)

    def linear_errors(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Those of the linear fit alone."""
        return self._errors(inputs @ self.linear / self.spread, targets)

    def _errors(self, found: Tensor, targets: Tensor) -> Tensor:
        wanted = targets / self.spread
        return nn.functional.smooth_l1_loss(found, wanted, reduction="none", beta=KNEE)


def fit_stride(
    network: StrideNetwork,
    lessons: Lessons,
    budget: Budget,
    *,
    batch: int,
    rate: float,
    label: str | None,
    momentum: float = MOMENTUM,
    trained: bool = False,
    relative: bool = False,
) -> dict[str, Any]:
    """Train one network in place, and return the cost and the `relative_error`.

    That is the weighted error on held-out calls, over a linear fit's. A network that is `trained`
    already keeps its normalisation, and goes on from its own outputs. The calls' inputs are
    normalised in place.

    With `relative`, to halve a call's error gains as much whether that is large or small. Otherwise
    wild flights take up the network, and it may smooth away what happens only near steady flight,
    such as a slight instability. The two halves of a call count apart, since it may be wild in one.
    """
    train, val, importance, tolerance = lessons
    if not trained:
        _calibrate(network, train.inputs)
    for examples in (train, val):
        examples.inputs.sub_(network.mean[:, 0]).div_(network.scale[:, 0])
    count = len(train.age)
    span = network.stride.span
    some = torch.randperm(count)[:30_000]
    end = _Head(network, _of(train.inputs, some), _of(train.ends, some))
    weight = (importance[:, None] * end.used).mT
    weight /= weight.sum()
    # The mean and the middle keep the features that the samples inside will need.
    marks = _marks(train.inside)
    middle = (
        _Head(network, _of(train.inputs, train.detailed), marks.swapaxes(0, 1))
        if span > 1
        else None
    )
    if trained:
        own = network.outputs(torch.eye(network.size).expand(2, -1, -1))  # each feature's weights
        end.adopt(own[:, :, -1])
        if middle is not None:
            middle.adopt(_marks(own))
    inside_batch = round(INSIDE_SHARE * batch)

    def cost(errors: Tensor) -> Tensor:
        """Of the (2, n, 1) weighted errors of some calls."""
        return (FINE * (errors / FINE).log1p() if relative else errors).sum(0).mean()

    def loss() -> tuple[Tensor, int]:
        chosen = torch.randint(count, (batch,))
        if middle is not None:
            detailed = torch.randint(len(train.detailed), (inside_batch,))
            chosen[:inside_batch] = train.detailed[detailed]
        found = features(network, train, chosen)
        total = cost(end.errors(found, _of(train.ends, chosen)) @ weight)
        if middle is not None:
            errors = middle.errors(found[:, :inside_batch], _of(marks, detailed))
            total = total + INSIDE_WEIGHT * cost(errors.mean(2, keepdim=True) / 2)
        return total, batch

    def judged(examples: CallExamples, chosen: Tensor) -> tuple[Tensor, Tensor]:
        found = torch.cat(
            [features(network, examples, part) for part in torch.split(chosen, _PART)], 1
        )
        return found, end.errors(found, _of(examples.ends, chosen)) @ weight

    held_out = torch.randperm(len(val.age))[:30_000]
    learner = nn.ModuleList([network, end, *([middle] if middle else [])])
    result = fit(
        learner,
        loss,
        lambda: float(cost(judged(val, held_out[: math.ceil(_VALIDATED * len(held_out))])[1])),
        budget,
        epoch=count,
        rate=rate,
        momentum=momentum,
        label=label,
        trained=trained,
    )
    with torch.no_grad():
        found, errors = judged(train, train.detailed)
        errors = errors.sum((0, 2))
        trust = 1 / (errors + errors.median())
        inside = train.inside.swapaxes(0, 1)
        heads = _solve(found, inside.flatten(2), trust).view(2, network.size, span, -1)
        heads[:, :, -1] = end.weights() * end.spread
        network.head[:] = heads[..., network.stride.pose :]
        _reduce(network, heads[..., : network.stride.pose], found * trust[:, None])
        network.sketch[:] = _whitening(found)
        found, errors = judged(val, held_out)
        linear = end.linear_errors(_of(val.inputs, held_out), _of(val.ends, held_out)) @ weight
        result["relative_error"] = float(errors.sum() / linear.sum())
        misses = (found @ heads[:, :, -1] - _of(val.ends, held_out)) / tolerance[:, None]
        network.sketch /= edge_of_range(network.novelty(found), misses.norm(dim=(0, 2))).sqrt()
    return result


def edge_of_range(novelty: Tensor, misses: Tensor) -> Tensor:
    """The novelty up to which most held-out calls miss by under 1."""
    edge, *wider = novelty.quantile(torch.tensor(FAMILIAR))
    for level in wider:
        gained = misses[(novelty > edge) & (novelty <= level)]
        if len(gained) < FEWEST or not gained.median() < 1:
            break
        edge = level
    return torch.as_tensor(edge)


def features(network: StrideNetwork, examples: CallExamples, chosen: Tensor) -> Tensor:
    """The network's features of the chosen calls, whose inputs are normalised."""
    given = _of(examples.inputs, chosen)
    if network.history is not None:
        back = torch.arange(WINDOW - 1, -1, -1).minimum(examples.age[chosen, None])
        windows = examples.inputs[chosen[:, None] - back].movedim(2, 0)
        given = torch.cat([given, network.context(windows)], 2)
    return network.features(given)


def _marks(samples: Tensor) -> Tensor:
    """The mean and the middle of (any, any, span, outputs), side by side."""
    return torch.cat([samples.mean(2), samples[:, :, samples.shape[2] // 2]], 2)


def _of(values: Tensor, chosen: Tensor) -> Tensor:
    return values.index_select(0, chosen).swapaxes(0, 1)


def _reduce(network: StrideNetwork, heads: Tensor, found: Tensor) -> None:
    """Set the path: the last pose, and the principal components of what that leaves open."""
    network.path.zero_(), network.poses.zero_()
    for head, features, path, poses in zip(heads, found, network.path, network.poses, strict=True):
        used = head[:, -1].any(0).nonzero()[:, 0]
        if not len(used):
            continue
        whole = head[..., used].double()
        last = head[:, -1, used].double()
        rows = features.double()
        sizes = (rows @ last).square().mean(0).sqrt()
        whole = (whole / sizes).flatten(1)
        following = torch.linalg.lstsq(rows @ last, rows @ whole, driver="gelsd").solution
        left = whole - last @ following
        spreads = (rows @ left).T @ (rows @ left)
        main = torch.linalg.eigh(spreads)[1].flip(1)[:, : path.shape[1] - len(used)]
        count = len(used) + main.shape[1]
        path[:, :count] = torch.cat([last, left @ main], 1)
        poses[:count, :, used] = (
            torch.cat([following, main.T]).view(count, -1, len(used)) * sizes
        ).float()
        poses[:, -1] = 0
        poses[range(len(used)), -1, used] = 1


def _calibrate(network: StrideNetwork, inputs: Tensor) -> None:
    """Set the normalisation. The odd half keeps its zero, and the spare column becomes 1."""
    some = inputs[:: max(1, len(inputs) // 30_000)].swapaxes(0, 1).double()
    mean = some.mean(1, keepdim=True) * torch.tensor([1, 0]).view(2, 1, 1)
    spread = (some - mean).square().mean(1, keepdim=True).sqrt()
    network.mean[:] = mean
    network.scale[:] = spread.maximum(1e-3 * mean.abs()).clamp(min=LEAST_SCALE)
    network.mean[0, 0, 0] = -1
    network.scale[0, 0, 0] = 1


def _moments(features: Tensor) -> Tensor:
    """The features' second moments, with a little ridge for columns that are empty or alike."""
    moments = features.mT @ features / features.shape[1]
    return moments + 1e-7 * moments.diagonal(0, 1, 2).mean() * torch.eye(features.shape[2])


def _solve(features: Tensor, targets: Tensor, trust: Tensor) -> Tensor:
    rows = features.double() * trust[:, None]
    parts = torch.split(targets, 64, dim=2)  # which bounds the memory of their copies
    right = torch.cat([rows.mT @ (part * trust[:, None]).double() for part in parts], 2)
    solved: Tensor = torch.linalg.solve(_moments(rows), right / len(trust))
    return solved.float()


def _whitening(features: Tensor) -> Tensor:
    """A few random whitened directions, which estimate the Mahalanobis distance cheaply."""
    values, vectors = torch.linalg.eigh(_moments(features.double()))
    directions, _ = torch.linalg.qr(torch.randn(2, features.shape[2], SKETCH, dtype=torch.float64))
    whitening: Tensor = vectors * values.rsqrt()[:, None] @ directions
    return whitening.float()
