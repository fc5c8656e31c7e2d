"""Trim on a load model or a plug-in, and on an emptying battery, against flights of the env."""

import dataclasses
import json
import re

import gymnasium as gym
import numpy as np
import pytest

import flapenv
from flapenv import trim
from flapenv.cli.main import main
from flapenv.engine.batch import Engine
from flapenv.engine.trim import correction
from flapenv.engine.trim.endurance import stroke_endurance
from flapenv.engine.trim.search import ShootingProblem
from flapenv.engine.trim.strokes import flown_waves
from flapenv.vehicles.numbers import with_numbers

WAKE = "ornithopter-wake"


class Scaled:
    """The blade elements' loads times a factor for each wing, with noise twice in a beat."""

    cost = 1.0

    def __init__(self, factors=(0.85, 0.85), noise=0.0, seed=0):
        self.factors, self.noise = np.array(factors)[:, None], noise
        self.random, self.calls = np.random.default_rng(seed), 0

    def reset(self, mask):
        pass

    def __call__(self, motion):
        if self.calls % 24 == 0:
            self.now = self.factors * (1 + self.noise * self.random.normal(size=self.factors.shape))
        self.calls += 1
        own = motion.blade_element
        force, moment = self.now * own.wing_force, self.now * own.wing_moment
        return dataclasses.replace(own, wing_force=force, wing_moment=moment)


class Ballast:
    def __init__(self, weight):
        self.weight = weight

    def reset(self, mask):
        pass

    def __call__(self, motion):
        own = motion.blade_element
        return dataclasses.replace(own, tail_force=own.tail_force - [0, 0, self.weight])


def released(flight, actions, samples, **keywords):
    """Each action's flight from the trimmed one: the body's twelve states, and the mean power."""
    options = {"vehicle": flight.vehicle, "action": "wingbeat", "duration": 30}
    envs = gym.make_vec("FlapKAD-v0", len(actions), **options, **keywords)
    envs.reset(seed=0)
    engine = envs.unwrapped.core.engine
    for name, value in (flight.start | {"set_point": flight.start["command"]}).items():
        engine.set(name, value)
    engine.run("rates")
    engine.advance(samples, actions)
    now = envs.unwrapped.state
    body = np.hstack([now.position, now.velocity, now.rotation, now.angular_velocity])
    return body.astype(float), now.mean.aerodynamic_power


@pytest.fixture(scope="module")
def in_wake():
    return trim("ornithopter", surrogate=WAKE)


def test_a_load_model_s_orbit_repeats_in_its_env_and_the_blade_elements_does_not(in_wake):
    plain = trim("ornithopter")
    (end, other), (power, _) = released(
        in_wake, np.array([in_wake.action, plain.action]), 480, surrogate=WAKE
    )
    end[0] -= 7 * 10 * in_wake.linear.dt
    assert end == pytest.approx(in_wake.orbit[0, :12], abs=2e-3)
    assert power == pytest.approx(in_wake.aerodynamic_power, rel=1e-3)
    assert abs(other[2]) > 0.1
    assert 0 < in_wake.out_of_distribution < 1 and plain.out_of_distribution is None


def test_a_load_model_s_linear_models_and_modes_predict_its_env(in_wake):
    # Over 24 beats a frequency action of 1/72 gains exactly four samples.
    beats, push = 24, 0.01 * np.random.default_rng(0).normal(size=11)
    push[0] = 4 / (48 * beats - 4) / 0.25
    ends = [
        released(in_wake, (in_wake.action + each)[None], samples, surrogate=WAKE)[0][0]
        for each, samples in ((push, 48 * beats - 4), (0 * push, 48 * beats))
    ]
    flown, (a, b) = ends[0] - ends[1], in_wake.periodic.over(0)
    flown[0] += 7 * 4 / 48 * in_wake.linear.dt
    exact = sum(np.linalg.matrix_power(a, k) @ b @ push for k in range(beats))
    for part in (slice(0, 3), slice(3, 6), slice(6, 9)):
        assert np.linalg.norm(exact[part] - flown[part]) < 0.05 * np.linalg.norm(flown[part])
    phugoid = in_wake.modes[0]
    assert np.abs(np.linalg.eigvals(in_wake.linear.A) - phugoid.multiplier).min() < 0.01
    assert phugoid.eigenvalue.real < trim("ornithopter").modes[0].eigenvalue.real - 0.05


@pytest.mark.slow
def test_a_load_model_keeps_its_own_sample_period_at_another_frequency():
    rate = 48 * 4.59  # that it learned at, which gives this beat 40 samples
    faster = flapenv.load_vehicle("ornithopter").replace(stroke={"frequency": rate / 40})
    flight = trim(faster, surrogate=WAKE)
    timing = {"sample_rate": rate, "control_rate": rate / 40}
    assert flight.stroke["frequency"] == pytest.approx(rate / 40)
    (end,), (power,) = released(flight, flight.action[None], 400, surrogate=WAKE, **timing)
    assert end[2:6] == pytest.approx(flight.orbit[0, 2:6], abs=0.05)
    assert power == pytest.approx(flight.aerodynamic_power, rel=0.01)


def test_the_command_shows_a_load_model_beside_the_blade_elements(in_wake, capsys, tmp_path):
    assert main(["trim", "--surrogate", WAKE, "--out", str(tmp_path / "page")]) == 0
    assert "By the blade elements:" in capsys.readouterr().out
    result = json.loads((tmp_path / "page" / "trim.json").read_text())
    assert result["aerodynamic_power"] == pytest.approx(in_wake.aerodynamic_power)
    assert result["blade_elements"]["aerodynamic_power"] == trim("ornithopter").aerodynamic_power
    assert len(result["modes"]) == len(in_wake.modes)


@pytest.mark.parametrize(
    ("vehicle", "keywords", "message"),
    [
        ("hummingbird", {"surrogate": "hummingbird-dynamics"}, "only a load model"),
        ("ornithopter", {"surrogate": WAKE, "aero": "vortex-lattice"}, "give one of them"),
        ("hummingbird", {"aero": "vortex-lattice"}, "attached"),
        ("hummingbird", {"surrogate": WAKE}, "holds the loads of the vehicle 'ornithopter'"),
        ("hummingbird", {"aero": "cfd"}, "unknown aero"),
        ("hummingbird", {"aero": Scaled([np.nan] * 2)}, "diverged in beat 1"),
    ],
)
def test_refusals(vehicle, keywords, message):
    with pytest.raises(ValueError, match=message):
        trim(vehicle, **keywords)


@pytest.mark.parametrize(
    ("name", "factors", "course"),
    [
        ("hummingbird", (0.9, 0.9), {}),
        ("hummingbird", (0.9, 1.1), {"climb": 0.2}),
        pytest.param(
            "hummingbird", (0.9, 0.9), {"speed": 1, "turn_rate": 1}, marks=pytest.mark.slow
        ),
        pytest.param("flapper", (0.8,) * 4, {}, marks=pytest.mark.slow),
    ],
)
def test_a_plug_in_s_trim_holds_in_its_env(name, factors, course):
    flight = trim(name, aero=Scaled(factors), **course)
    assert flight.mirrored == (factors[0] == factors[1] and "turn_rate" not in course)
    assert flight.beats < 30 and flight.modes is None and flight.stable is None
    rate = flight.stroke["frequency"]
    actions = np.array([flight.action, flight.blade_elements.action])
    timing = {"sample_rate": 48 * rate, "control_rate": rate}
    ends, powers = released(flight, actions, 4 * 48, aero=Scaled(factors), **timing)
    # The beats' change of the vertical velocity, as a share of the weight.
    falling, uncorrected = (ends[:, 5] - flight.orbit[0, 5]) * rate / 4 / 9.81
    assert abs(falling) < 0.003 and abs(ends[0, 6] - flight.orbit[0, 6]) < 0.01
    assert abs(uncorrected) > 0.03 or abs(ends[1, 6]) > 0.1
    assert powers[0] == pytest.approx(flight.aerodynamic_power, rel=0.005)


@pytest.mark.slow
def test_the_stated_uncertainty_is_the_scatter_of_repeated_trims():
    class Costly(Scaled):
        cost = 10.0

    truth = trim("hummingbird", aero=Scaled((0.95, 0.95))).servo_power
    flights = [trim("hummingbird", aero=Costly((0.95, 0.95), 0.03, seed)) for seed in range(5)]
    assert all(flight.beats == 26 and flight.mirrored for flight in flights)
    errors = np.array([flight.servo_power - truth for flight in flights])
    stated = np.array([flight.uncertainty["servo_power"] for flight in flights])
    assert (np.abs(errors) < stated).sum() >= 4
    assert stated.mean() < 6 * np.sqrt(np.mean(errors**2))


@pytest.mark.slow
def test_an_orbit_that_all_but_closes_does_not_widen_the_endurance_s_interval(monkeypatch):
    flown, flights = correction._Correction.flight, []

    def first_unclosed(self, record):
        flights.append(flown(self, record))
        unclosed = {"residual": 1e-3, "endurance": 0.0} if len(flights) == 1 else {}
        return dataclasses.replace(flights[-1], **unclosed)

    monkeypatch.setattr(correction._Correction, "flight", first_unclosed)
    flight = trim("flapper", aero=Scaled((1.0,)))
    assert flights and flight.uncertainty["endurance"] < 0.01 * flight.endurance


@pytest.mark.slow
def test_a_plug_in_may_overturn_the_blade_elements_verdict_either_way():
    def missing(weights):
        words = r"short of weight by ([\d.]+)%.*frequency is at the end.*elements it hovers, on"
        with pytest.raises(flapenv.CannotFly, match=words) as error:
            trim(bird, aero=Ballast(weights * bird.weight))
        return float(re.search(words, str(error.value))[1]) / 100

    # The missing lift is told in weights, although the beat is a quarter faster than the nominal.
    bird = flapenv.load_vehicle("hummingbird")
    assert missing(2.0) - missing(1.5) == pytest.approx(0.5, abs=0.02)
    heavy = bird.replace(body={"mass": 0.036})
    assert isinstance(trim(heavy, aero=Scaled((1.7, 1.7))).blade_elements, flapenv.CannotFly)


def test_the_command_takes_any_plug_in_and_says_what_it_leaves_out(capsys, tmp_path):
    aero = f"{__file__}:Scaled"
    assert main(["trim", "hummingbird", "--aero", aero, "--out", str(tmp_path / "page")]) == 0
    assert "modes were not computed" in capsys.readouterr().out
    result = json.loads((tmp_path / "page" / "trim.json").read_text())
    assert result["modes"] is None and result["stable"] is None
    assert result["servo_power"] > 1.05 * result["blade_elements"]["servo_power"]
    assert result["uncertainty"]["servo_power"] < 0.01 * result["servo_power"]
    assert (tmp_path / "page" / "report.html").read_text().count("<img") == 3


def climb_rate(flight, charge):
    """In free flight on this charge, with the motors at the end of their authority."""
    engine, everyone = Engine([flight.vehicle]), np.ones(1, bool)
    engine.restart(everyone)
    for name, value in (flight.start | {"charge": charge}).items():
        engine.set(name, value)
    engine.set("set_point", flight.start["command"])
    engine.launch(everyone)
    action = np.where(["throttle" in name for name in engine.action_names], 1, flight.action)
    for _ in range(2):
        engine.advance(round(8 * flight.linear.dt / engine.sample_period), action[None])
    return engine.get("mean_velocity")[0, 2]


@pytest.mark.parametrize(("mass", "authority"), [(0.103, 0.484), (0.0943, 0.06)])
def test_endurance_ends_where_the_throttle_or_its_authority_runs_out(mass, authority):
    numbers = {"body.mass": mass, "cranks.0.authority": authority}
    if mass > 0.1:  # a weaker motor, which needs nearly full throttle
        numbers["cranks.0.motor.resistance"] = 1.05
    flight = trim(with_numbers(flapenv.load_vehicle("flapper"), numbers))
    left, battery = flight.unusable_charge, flight.vehicle.battery
    near = 0.1 if mass > 0.1 else 0.05  # of the charge: under 1% of the thrust
    assert climb_rate(flight, left + near) > 0 > climb_rate(flight, left - near)
    whole = battery.endurance(flight.power)
    assert (1 - left) * whole < flight.endurance < 1.15 * (1 - left) * whole < 0.7 * whole
    # The design search's own figure, of a file that has this stroke as its nominal one.
    waves = flown_waves(flight.vehicle, flight.action)
    if mass > 0.1:
        searched = stroke_endurance(flight.vehicle, waves, flight.power)
        assert 0.85 * flight.endurance < searched <= flight.endurance


def test_endurance_is_the_whole_battery_where_the_drives_have_room():
    flight = trim("flapper")
    assert flight.unusable_charge == 0 and climb_rate(flight, 0.02) > 0
    assert flight.endurance == pytest.approx(flight.vehicle.battery.endurance(flight.power))


def test_a_search_that_loses_its_way_on_a_load_model_starts_again(monkeypatch):
    vehicle = flapenv.load_vehicle("ornithopter")
    heavy, twin = (vehicle.replace(name=name, body={"mass": 0.2}) for name in "ab")  # not cached
    wanted = trim(heavy, surrogate=WAKE)
    search = ShootingProblem.search

    def lost(problem, least_power):
        return search(problem, least_power) * (problem.beat.load_surrogate is None)

    monkeypatch.setattr(ShootingProblem, "search", lost)
    np.testing.assert_allclose(trim(twin, surrogate=WAKE).action, wanted.action, atol=5e-3)


def test_a_load_model_gives_no_modes_where_a_wing_strikes_its_stop(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("flapenv.engine.trim.struck_joints", lambda *_: [1])
    course = ["--speed", "7.01"]  # which no other test has left in the cache
    flight = trim("ornithopter", 7.01, surrogate=WAKE)
    assert flight.modes is None and flight.stable is None
    assert trim("ornithopter", 7.01).modes
    assert main(["trim", *course, "--surrogate", WAKE, "--out", str(tmp_path / "page")]) == 0
    assert "modes are unknown" in capsys.readouterr().out
