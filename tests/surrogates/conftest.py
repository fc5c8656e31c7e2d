import numpy as np
import pytest
import torch
import xarray as xr

import flaplog


def _flights(episodes=20, steps=120, seed=0, periods=(9, 12)):
    """Sinusoidal strokes with a known nonlinear response, of unequal lengths."""
    rng = np.random.default_rng(seed)
    length = rng.integers(steps * 3 // 4, steps + 1, episodes)
    step = np.minimum(np.arange(steps), length[:, None] - 1)
    low, high = (periods[0], 0.3, 0), (periods[1], 0.6, 6)
    period, amplitude, start = rng.uniform(low, high, (episodes, 1, 3)).T.mT
    phase = start + 2 * np.pi * step / period
    flap, twist = 0.3 + amplitude * np.sin(phase), 0.4 * amplitude * np.cos(phase)
    lift = 0.5 - amplitude * np.cos(phase) * np.cos(flap) + twist
    channels = {
        "flap_left": flap,
        "twist_left": twist,
        "cz_left": lift,
        "cz_right": lift,
        "cz_total": 2 * lift,
        "vertical_velocity": 3 * amplitude - flap,
    }
    return xr.Dataset(
        {name: (("episode", "step"), x.astype(np.float32)) for name, x in channels.items()}
        | {
            "valid": (("episode", "step"), np.arange(steps) < length[:, None]),
            "length": ("episode", length),
            "split": ("episode", np.resize(["train"] * 8 + ["val", "test"], episodes)),
        },
        attrs={"sample_period": 0.005, "vehicle": {"name": "toy"}},
    )


@pytest.fixture(scope="session")
def make_flights():
    return _flights


@pytest.fixture
def flights():
    return _flights()


@pytest.fixture(scope="session")
def stored_flights(tmp_path_factory):
    data, path = _flights(), tmp_path_factory.mktemp("data") / "flights.zarr"
    channels = {name: data[name].values for name in data if name in flaplog.CHANNELS}
    count = data.sizes["episode"]
    reasons, seeds = np.full(count, "time limit"), np.arange(count)
    with flaplog.Writer(path, steps=120, channels=channels, attrs=data.attrs) as writer:
        writer.append(flaplog.Episodes(channels, data["length"].values, reasons, seeds))
    return path


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
