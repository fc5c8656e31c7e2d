import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from surrogates.data import Split, read_task
from surrogates.windows import Windows


def numbered(lengths):
    """Episodes whose one channel is 10,000 x episode + row."""
    rows = np.concatenate([10_000 * e + np.arange(n) for e, n in enumerate(lengths)])
    rows = rows.astype(np.float32)[:, None]
    return Split("train", rows, -rows, np.array(lengths))


def trailing(batch, window):
    """The windows that a causal pass stands for."""
    rows = batch.inputs.shape[1]
    back = (batch.ends[:, None] % rows + torch.arange(1 - window, 1)).clamp(min=0)
    return batch.inputs[batch.ends[:, None] // rows, back]


@settings(deadline=None, derandomize=True, max_examples=40)
@given(
    st.lists(st.integers(1, 40) | st.integers(500, 1100), min_size=1, max_size=4),
    st.integers(1, 20),
    st.integers(1, 8),
    st.booleans(),
    st.booleans(),
)
def test_windows_are_those_of_a_plain_loop(lengths, window, horizon, padded, stretches):
    ends = [
        (10_000 * e, end)
        for e, n in enumerate(lengths)
        for end in range(0 if padded else window - 1, n - horizon)
    ]
    assume(ends)
    windows = Windows(numbered(lengths), window, horizon, padded=padded, stretches=stretches)
    batches = list(windows.in_order(3 if stretches else 300))
    x = torch.cat([trailing(b, window) if stretches else b.inputs for b in batches])
    y = torch.cat([b.targets for b in batches])
    assert len(windows) == len(ends)
    assert x[..., 0].tolist() == [
        [base + max(0, row) for row in range(end + 1 - window, end + 1)] for base, end in ends
    ]
    assert (-y[..., 0]).tolist() == [
        [base + end + 1 + ahead for ahead in range(horizon)] for base, end in ends
    ]


def test_an_epoch_holds_every_window_once():
    windows = Windows(numbered([30, 5, 22]), 8, 2)
    batches = windows.shuffled(17, seed=1)
    seen = torch.cat([next(batches).targets[:, 0, 0] for _ in range(2)]).tolist()
    assert len(set(seen)) == len(windows) == 34
    assert seen != sorted(seen, reverse=True)


def test_statistics_come_from_valid_training_rows(flights):
    data = read_task(flights, "inverse")
    rows = flights["twist_left"].where(flights["valid"] & (flights["split"] == "train"))
    assert data.target_scaler.mean[1] == pytest.approx(float(rows.mean()), abs=1e-7)
    assert data.target_scaler.std[1] == pytest.approx(float(rows.std()), rel=1e-5)


def test_a_constant_channel_stays_finite(flights):
    flights["vertical_velocity"][:] = 0.1
    assert not read_task(flights, "inverse").splits["test"].inputs[:, 3].any()
