"""The fixed commands of a verdict mean the same on a robot whose inputs have their own names."""

from pathlib import Path

import numpy as np
import pytest

from flapenv.evaluation.cases import StrokeSizeController
from flapenv.make import VectorEnv

SOFTFLY = Path(__file__).parents[2] / "examples" / "robots" / "softfly.toml"


@pytest.mark.parametrize(
    ("vehicle", "lowered"),
    [("hummingbird", ("amplitude",)), (SOFTFLY, ("front_", "back_"))],
)
def test_idle_wings_lower_every_stroke(vehicle, lowered):
    env = VectorEnv("FlapHover-v0", 1, vehicle=vehicle)
    observations, _ = env.reset(seed=0)
    expected = [-1.0 * name.startswith(lowered) for name in env.action_names]
    assert any(expected)
    idle = StrokeSizeController(env, gain=0, size=0)(observations)
    np.testing.assert_allclose(idle[0], expected, atol=1e-12)
    assert not StrokeSizeController(env, gain=0)(observations).any()
