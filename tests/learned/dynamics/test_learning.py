"""Exploring, training and judging, at a small size."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch

import flapenv
import flaplog
import surrogates
from flapenv.cli.main import main
from flapenv.engine.schedule import NOTHING
from flapenv.evaluation.feedback import judge
from flapenv.evaluation.pairing import FIRST_SEED
from flapenv.kinds.dynamics.examples import FlightData, read_examples
from flapenv.kinds.dynamics.quantities import InputSpec, Quantities
from flapenv.learned.channels import recorded
from flapenv.learned.shipped import MODELS
from surrogates.stepwise.dynamics_fitting import edge_of_range, features


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("explored") / "flights.zarr"
    flapenv.explore(path, "cruise", 140, randomize={"mass": 0.2})
    return path


@pytest.mark.slow
def test_exploring_holds_crashes_delays_and_gusts_and_depends_on_the_seed_alone(data, tmp_path):
    flights = flaplog.open(data)
    assert {"time_limit", "tilt_limit"} <= set(flights.end_reason.values)
    changes = np.diff(flights.action.values[:40], axis=1).any(axis=2)
    assert len(set(np.nonzero(changes)[1] % 24)) == 24
    hasty = np.diff(flights.action.values[128:, 1:97], axis=1).any(axis=2).sum(axis=1)
    assert np.median(hasty) > 2 * np.median(changes[:, 1:96].sum(axis=1))
    gusty = flights.wind_x.std("step").values > 0
    assert gusty.any() and not gusty.all()
    flapenv.explore(tmp_path / "few.zarr", "cruise", 3, randomize={"mass": 0.2})
    np.testing.assert_array_equal(
        flaplog.open(tmp_path / "few.zarr").flap_left, flights.flap_left[:3]
    )


def test_a_models_range_reaches_as_far_as_its_errors_stay_small():
    novelty = torch.linspace(0, 1, 10_001)
    edges = [edge_of_range(novelty, novelty / limit).item() for limit in (0.5, 0.979, 2)]
    assert edges == pytest.approx([0.95, 0.98, 0.995])
    assert edge_of_range(novelty[::100], 0 * novelty[::100]) == pytest.approx(0.95)  # too few


@pytest.mark.slow
def test_a_noisy_call_still_ends_where_the_flight_did(data, monkeypatch):
    source = FlightData(data)
    own = Quantities(source.engine.layout, 1, InputSpec((), False, False), False)
    monkeypatch.setattr("flapenv.kinds.dynamics.examples.MAX_CALLS", 5000)
    jolted = read_examples([source], [own], False, 0)[0]["train"]
    monkeypatch.setattr("flapenv.kinds.dynamics.examples.JOINT_NOISE", 0)
    plain = read_examples([source], [own], False, 0)[0]["train"]
    # The first joint's angle follows the spare column, the velocity and the spin.
    jolt, answer = (jolted.inputs - plain.inputs)[:, 0, 7], (jolted.ends - plain.ends)[:, 0]
    column = own.output_halves[0, :, sum(own.widths[: own.outputs.index("angle")])].argmax()
    assert 0.2 < (jolt != 0).float().mean() < 0.4
    torch.testing.assert_close(answer[:, column], -jolt, atol=1e-6, rtol=0)


@pytest.mark.slow
def test_a_barely_trained_model_says_that_it_is_not_faithful(data, tmp_path, capsys):
    options = ["--task", "dynamics", "--windows", "6000", "--width", "16"]
    main(["train", str(data), *options, "--out", str(tmp_path / "m")])
    assert surrogates.load_any(tmp_path / "m").description.width == 16
    assert "NOT faithful" in capsys.readouterr().out
    assert json.loads((tmp_path / "m/metrics.json").read_text())["faithful"] is False
    with pytest.raises(ValueError, match="has learned density at 1 to 1"):
        gym.make("FlapCruise-v0", surrogate=tmp_path / "m", randomize={"density": 0.05})


@pytest.mark.parametrize("backbone", ["gated", "gru", "patchtst"])
@pytest.mark.slow
def test_the_engine_computes_what_torch_does_from_the_recording(
    backbone, data, tmp_path, monkeypatch
):
    """Its inputs, memory, kernels and outputs against training's, on a flight of its own."""
    model = surrogates.load_any(MODELS / "ornithopter-dynamics")
    if backbone != "gated":
        for name in ("judge", "settle_forces"):
            monkeypatch.setattr(f"flapenv.kinds.dynamics.training.{name}", lambda *_, **__: {})
        with monkeypatch.context() as few:
            for name in ("MAX_CALLS", "MAX_STEP_CALLS"):
                few.setattr(f"flapenv.kinds.dynamics.examples.{name}", 20_000)
            few.setattr("flapenv.kinds.dynamics.examples.FEWEST_CALLS", 0)
            few.setattr("flapenv.kinds.dynamics.examples.MAX_DETAILED", 1000)
            flapenv.train_dynamics(data, out=tmp_path / "m", model=backbone, windows=256)
        model = surrogates.load_any(tmp_path / "m")
    keywords = {"wind": True, "randomize": {"mass": 0.1}, "loop": {"random_delay_ms": 100}}
    envs = gym.make_vec("FlapCruise-v0", 20, surrogate=model, duration=0.44, **keywords)
    envs.core.engine.define(guard=NOTHING)
    recording = flapenv.Record(envs, tmp_path / "own.zarr")
    recording.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-0.2, 0.2, (4, 20, 11)):
        recording.step(action)
    recording.close()

    about, network = model.description, model.network(24)
    own = Quantities(
        envs.core.engine.layout, 24, InputSpec(about.varied, about.gusts, about.past), True
    )
    monkeypatch.setattr("flapenv.kinds.dynamics.examples.FEWEST_CALLS", 1)
    calls = read_examples([FlightData(tmp_path / "own.zarr")], [own], True, 0)[0]["train"]
    calls = calls._replace(inputs=network.normalise(calls.inputs.swapaxes(0, 1)).swapaxes(0, 1))
    # Sequences begin at each of a step's 24 offsets, and only that at 0 has four calls.
    chosen = (calls.age == 3).nonzero() - torch.arange(4)
    assert len(chosen) > 10
    found = network.outputs(features(network, calls, chosen.ravel()))[:, :, -1]
    wanted = calls.ends[chosen.ravel()].swapaxes(0, 1)
    power = sum(own.widths[: own.outputs.index("servo_power")])
    found[0, :, own.output_halves[0, :, power].argmax()].clamp_(min=0)  # as the engine does
    assert not ((found - wanted).abs().amax(1) > 0.002 * wanted.std(1) + 1e-5).nonzero().tolist()


@pytest.mark.slow
def test_training_goes_on_from_a_model_on_more_datasets(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("flapenv.kinds.dynamics.training.judge", lambda *_, **__: {})
    for name in ("MAX_CALLS", "MAX_STEP_CALLS"):
        monkeypatch.setattr(f"flapenv.kinds.dynamics.examples.{name}", 20_000)
    monkeypatch.setattr("flapenv.kinds.dynamics.examples.MAX_DETAILED", 2000)
    flapenv.explore(more := tmp_path / "more.zarr", "cruise", 10, seed=1, randomize={"servo": 0.1})

    def train(name, *words):
        assert main(["train", *map(str, words), "--out", str(tmp_path / name), "--json"]) == 0
        networks = json.loads(capsys.readouterr().out)["training"]["networks"]
        return np.array([each["relative_error"] for each in networks])

    first = train("first", data, more, "--task", "dynamics", "--windows", 60_000)
    further = [data, "--from", tmp_path / "first", "--windows", 5000]
    assert first[0] < 0.88  # a new network would be at the linear fit's 1 after so few steps
    assert (train("further", *further) < 1.1 * first).all()
    assert (train("spoiled", *further, "--learning-rate", 0.3) < 1.1 * first).all()
    # It keeps its inputs, but claims only what these flights have covered.
    about = surrogates.load_any(tmp_path / "further").description
    assert "servo" in about.varied and set(about.randomize) == {"mass"}
    flapenv.explore(wider := tmp_path / "wider.zarr", "cruise", 1, randomize={"density": 0.1})
    with pytest.raises(ValueError, match="vary the density, for which the trained model has no"):
        flapenv.train_dynamics([data, wider], out=tmp_path / "m", start=tmp_path / "first")


@pytest.mark.slow
def test_an_unfaithful_model_of_the_default_budget_gets_more_flights(data, tmp_path, monkeypatch):
    sizes = {
        "training": {"WINDOWS": 2000, "FURTHER_WINDOWS": 2000},
        "examples": {"MAX_CALLS": 5000, "MAX_STEP_CALLS": 5000, "MAX_DETAILED": 500},
        "more_flights": {"FURTHER_EPISODES": 19, "FLIGHTS": 6, "TRIED": 24, "LONG_BEATS": 20},
    }
    for module, constants in sizes.items():
        for name, value in constants.items():
            monkeypatch.setattr(f"flapenv.kinds.dynamics.{module}.{name}", value)
    seeds = []

    def read(sources, *arguments):
        seeds.append(np.concatenate([source.data["seed"].values for source in sources]))
        return read_examples(sources, *arguments)

    monkeypatch.setattr("flapenv.kinds.dynamics.training.read_examples", read)
    failed = {"faithful": False, "reasons": ["a fault", "a remedy"]}
    monkeypatch.setattr("flapenv.kinds.dynamics.training.judge", lambda _: failed)
    result = flapenv.train_dynamics(data, out=tmp_path / "twice")
    first, second = seeds
    assert result["second_round"] == {"episodes": len(second) - 140, "first_faults": ["a fault"]}
    assert len(second) >= 140 + 20 + 3 * 6 and not result["faithful"]
    assert len(set(second)) == len(second) and set(first) < set(second)
    assert second.max() < FIRST_SEED  # the verdict's flights stay unseen
    assert surrogates.load_any(tmp_path / "twice").description.depth == 4
    assert "second_round" not in flapenv.train_dynamics(data, out=tmp_path / "once", windows=2000)


def test_a_deepened_network_begins_with_the_answers_of_the_shallow_one():
    model = surrogates.load_any(MODELS / "hummingbird-dynamics")
    shallow = model.network(24)
    deep = type(model)(model.description.model_copy(update={"depth": 4})).network(24)
    deep.inherit(shallow)
    inputs = shallow.mean + shallow.scale * torch.randn(2, 5, shallow.stride.inputs)
    ours, theirs = (each.outputs(each.features(each.normalise(inputs))) for each in (deep, shallow))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("vehicle", ["examples/four_wings.toml", "flapper"])
@pytest.mark.parametrize("span", [1, 24])
def test_the_mirror_image_of_a_flight_reverses_only_the_odd_halves(vehicle, span):
    envs = gym.make_vec("FlapHover-v0", 2, vehicle=vehicle)
    engine = envs.core.engine
    mirror = engine.layout.topology.mirror_actions("wingbeat")
    action = np.random.default_rng(0).uniform(-0.3, 0.3, len(mirror))
    actions = np.array([action, mirror @ action])
    start = {"velocity": [[0.1, 0.2, 0], [0.1, -0.2, 0]], "attitude": [1, 0, 0, 0]}
    envs.reset(seed=[0, 0], options=start | {"position": [0, 0, 0]})
    names = [*recorded(engine.layout, "wingbeat"), "clock", "beat", "sample_period", "gravity"]
    names += ["free", "sliding", "frequency_authority"]
    reads = []
    for _ in range(2):
        envs.step(actions)
        reads.append({name: engine.get(name).reshape(2, -1) for name in names}.__getitem__)
    own = Quantities(engine.layout, span, InputSpec((), False, False), True)
    ahead = (actions if span > 1 else reads[1]("command"))[:, None].repeat(own.parts, axis=1)
    inputs, outputs = own.inputs(reads[0], ahead, None, []), own.change(*reads, envs.dt)
    for values, halves in ((inputs, own.input_halves), (outputs, own.output_halves)):
        even, odd = values @ halves.mT
        assert np.abs(odd).max() > 0.01
        np.testing.assert_allclose(even[1], even[0], rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(odd[1], -odd[0], rtol=1e-3, atol=1e-5)
    back = own.outcome(reads[0], outputs, envs.dt)
    for name in ("velocity", "attitude", "angular_velocity", "wing_force"):
        np.testing.assert_allclose(back[name], reads[1](name), atol=1e-5)


@pytest.mark.slow
def test_the_verdict_tells_a_sound_model_from_a_spoiled_one(tmp_path):
    result = flapenv.evaluate("hummingbird-dynamics", tmp_path / "report", episodes=8, beats=30)
    assert result["faithful"] is True, result["reasons"]
    assert result["delay_margins"][0]["truth_ms"] > 5
    assert "Faithful" in (tmp_path / "report/report.html").read_text()
    model = surrogates.load_any(MODELS / "hummingbird-dynamics")
    model.network(24).head *= 1.1
    spoiled = judge(model, episodes=4, beats=30, margins=False)
    assert spoiled["faithful"] is False and spoiled["reasons"]


def test_flights_that_cannot_teach_it_are_refused(tmp_path):
    flapenv.collect(tmp_path / "few.zarr", 10, channels=["flap_left"])
    with pytest.raises(ValueError, match="needs whole flights"):
        flapenv.train_dynamics(tmp_path / "few.zarr", out=tmp_path / "m")
    flapenv.explore(tmp_path / "one.zarr", "kad", 1)
    with pytest.raises(ValueError, match="too few or too short"):
        flapenv.train_dynamics(tmp_path / "one.zarr", out=tmp_path / "m")
