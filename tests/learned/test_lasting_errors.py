"""The loss on a load model's lasting errors, and the memory with which its flights start."""

import math

import numpy as np
import pytest
import torch

import surrogates
from flapenv.learned.shipped import MODELS
from surrogates.stepwise.loads import THRUST
from surrogates.stepwise.loads_memory import filters
from surrogates.stepwise.loads_spans import BEATS, MEAN_WEIGHT, SWING_WEIGHT, Spans

BEAT = 16
SPAN = BEATS * BEAT
PARTS = 3
NORMAL_FORCE = 2  # of the first wing
PHASE = torch.arange(SPAN) * math.tau / BEAT


def summed(rows):
    """A `to_body` of parts that all have the body's axes and origin."""
    return np.tile(np.eye(6, dtype=np.float32), (rows, PARTS, 1, 1))


def spans_of(flights):
    """The residual force on the whole vehicle has an RMS of 1."""
    residuals = torch.zeros(sum(rows for rows, _ in flights), 6 * PARTS)
    residuals[:, :3] = 1
    return Spans.among(flights, residuals, BEAT)


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        (torch.ones(SPAN), MEAN_WEIGHT / math.sqrt(6)),
        (torch.sin(PHASE + 1), SWING_WEIGHT / 2 / math.sqrt(12)),
        (torch.sin(2 * PHASE), 0),
    ],
)
def test_only_a_mean_and_a_swing_at_the_wingbeat_count(series, expected):
    errors = torch.zeros(SPAN, 6 * PARTS)
    errors[:, NORMAL_FORCE] = series
    spans = spans_of([(SPAN, summed(SPAN))])
    found = spans.lasting_error(errors, torch.ones(6 * PARTS), torch.arange(SPAN)[None])
    assert float(found) == pytest.approx(expected, abs=3e-3)


def test_a_span_stays_within_one_flight_that_gives_the_whole_loads():
    lengths = (SPAN + 9, SPAN - 1, 2 * SPAN, 3 * SPAN)
    spans = spans_of([(n, None if k == 2 else summed(n)) for k, n in enumerate(lengths)])
    flight_of = torch.repeat_interleave(torch.tensor(lengths))
    torch.manual_seed(0)
    drawn = torch.cat([spans.draw() for _ in range(20)])
    assert (flight_of[drawn] == flight_of[drawn[:, :1]]).all()
    assert drawn.unique().tolist() == (flight_of % 3 == 0).nonzero().flatten().tolist()
    assert spans_of([(SPAN - 1, summed(SPAN - 1)), (SPAN, None)]) is None


def test_the_memory_of_thrust_builds_up_from_air_at_rest():
    network = surrogates.load_any(MODELS / "hummingbird-flow")
    inputs = np.ones((round(40 * network.description.beat), 2, network.input_size), np.float32)
    memory = network.features([inputs])[:, 0, network.input_size :]
    of_thrust = network.steady()[-len(THRUST) :].sum(0) > 0.5
    assert of_thrust.any() and not memory[0, of_thrust].any()
    np.testing.assert_allclose(memory[0, ~of_thrust], 1, atol=1e-4)
    np.testing.assert_allclose(memory[-1], 1, atol=1e-3)


@pytest.mark.parametrize("flight_beats", [2, 7, 20, 100])
def test_the_memory_settles_within_the_flights_that_teach_it(flight_beats):
    transition = filters(48, kinds=1, joints=0, flight_beats=flight_beats)
    inputs = torch.ones(len(transition) - transition.shape[1])
    memory = torch.zeros(transition.shape[1])
    for _ in range(48 * flight_beats):
        memory = torch.cat([inputs, memory]) @ transition
    assert memory.min() > 0.99
