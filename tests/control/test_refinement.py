import gymnasium as gym
import numpy as np
import pytest

import flapenv
from flapenv.control.refinement import GAIN_MARGIN, Cost, ExactLoop
from flapenv.control.regulator import regulators

BODY = list(range(12))
HIGH_GAIN = 4.0


def late_swing(env, pilot, design):
    """How far any action still swings after two seconds, under this design made stronger."""
    pilot.groups[0].law.design = design._replace(gain=GAIN_MARGIN * design.gain)
    observations, actions = env.reset(seed=0)[0], []
    for _ in range(160):
        actions.append(pilot(observations))
        observations = env.step(actions[-1])[0]
    return np.ptp(actions[-24:], axis=0).max()


def test_on_the_flow_the_loop_settles_with_its_margin_where_the_plain_design_rings(monkeypatch):
    env = gym.make_vec("FlapHover-v0", num_envs=4, surrogate="hummingbird-flow")
    pilot = flapenv.controller("classic", env, gain=HIGH_GAIN)
    flight, refined = pilot.trim, pilot.groups[0].law.design
    with monkeypatch.context() as patch:
        patch.setattr(ExactLoop, "rings", lambda *_: False)
        plain = regulators(flight, BODY)[0].design(HIGH_GAIN, 0.5)

    assert late_swing(env, pilot, plain) > 0.2
    assert late_swing(env, pilot, refined) < 0.01
    # The linear loop foretells both.
    loop = ExactLoop(flight.periodic, plain, BODY)
    assert loop.rings(plain.gain)
    assert not loop.rings(refined.gain)
    # It was not bought with a slack hold on the position.
    assert np.linalg.norm(refined.gain[:, :3]) > 0.7 * np.linalg.norm(plain.gain[:, :3])


def test_the_adjoint_gives_the_gradient_of_the_cost():
    flight = flapenv.trim("hummingbird")
    design = regulators(flight, BODY)[0].design(0.3, 0.5)
    loop = ExactLoop(flight.periodic, design, BODY)
    random = np.random.default_rng(0)
    actions, columns = design.gain.shape
    cost = Cost(*(random.uniform(0.5, 2, size) for size in (columns, columns, actions)), beats=5)
    gain = design.gain * cost.units
    change = 1e-6 * random.normal(size=gain.shape)
    ahead, behind = (loop._cost(gain + sign * change, cost)[0] for sign in (1, -1))
    foretold = (loop._cost(gain, cost)[1] * change).sum()
    assert foretold == pytest.approx((ahead - behind) / 2, rel=1e-4)


def test_the_design_falls_back_on_the_blade_elements_if_the_load_model_has_no_trim(monkeypatch):
    def trim(vehicle, speed, load_surrogate):
        if load_surrogate:
            raise flapenv.CannotFly("no stroke closes")
        return flapenv.trim(vehicle, speed)

    monkeypatch.setattr("flapenv.control.classic.trim", trim)
    env = gym.make_vec("FlapHover-v0", num_envs=4, surrogate="hummingbird-flow")
    with pytest.warns(UserWarning, match="designed on the blade elements.*no stroke closes"):
        pilot = flapenv.controller("classic", env)
    assert pilot.trim.load_surrogate is None
    observations = env.reset(seed=0)[0]
    for _ in range(200):
        observations = env.step(pilot(observations))[0]
    assert np.abs(observations[:, :3]).max() < 0.005
