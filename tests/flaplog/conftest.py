import numpy as np
import pytest

import flaplog


@pytest.fixture
def make_episodes():
    """Random episodes of the given lengths, with NaN past their ends."""

    def make(lengths, names=("time", "cz_total", "action"), seed=0):
        rng, lengths = np.random.default_rng(seed), np.asarray(lengths, int)
        channels = {}
        for name in names:
            shape = (len(lengths), lengths.max(initial=0)) + (2,) * (name == "action")
            channels[name] = rng.normal(size=shape).astype(flaplog.CHANNELS[name].dtype)
            channels[name][np.arange(shape[1]) >= lengths[:, None]] = np.nan
        reasons = [f"ended at {length}" for length in lengths]
        return flaplog.Episodes(channels, lengths, reasons, rng.integers(2**62, size=len(lengths)))

    return make


@pytest.fixture
def write(tmp_path):
    """Write episodes as a dataset, and return its path."""

    def write(episodes, steps=None, progress=None, name="data.zarr", attrs=None):
        with flaplog.Writer(
            tmp_path / name,
            steps=steps or episodes.rows,
            channels=episodes.channels,
            attrs=attrs or {},
            action_names=["flap", "twist"],
        ) as writer:
            writer.append(episodes, progress)
        return tmp_path / name

    return write
