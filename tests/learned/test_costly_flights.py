"""Collecting in a costly plug-in, and what a load model learns from that."""

import contextlib
import json

import gymnasium as gym
import numpy as np
import pytest
import xarray as xr

import flapenv
import flaplog
from flapenv.cli.main import main
from flapenv.control.flying import steps
from flapenv.datasets import collect_jobs
from flapenv.make import build


class Downwash:
    """The blade elements' loads, less a share that builds up with the lift of the last beat."""

    flights = 0

    def __init__(self, cost=1.0, doomed=()):
        self.doomed = doomed
        if cost:
            self.cost = cost

    def reset(self, mask):
        Downwash.flights += 1
        self.fails = Downwash.flights in self.doomed
        self.lift = np.where(mask, 0.0, getattr(self, "lift", np.zeros(1))[: len(mask)])

    def __call__(self, motion):
        own = motion.blade_element
        lift = np.vecdot(own.wing_force.sum(axis=1), motion.body_axes[:, 2]) / 0.12
        self.lift += motion.active * (lift - self.lift) * motion.dt / 0.02
        gain = (1.2 - 0.35 * self.lift + (np.nan if self.fails else 0))[:, None, None]
        return flapenv.Loads(
            gain * own.wing_force, gain * own.wing_moment, own.tail_force, own.tail_moment
        )


@pytest.fixture(autouse=True)
def _count_from_zero():
    Downwash.flights = 0


@pytest.mark.parametrize(
    ("cost", "explored", "collected"),
    [(1e-4, 3072, 2000), (None, 120, 2000), (0.1, 400, 400), (2.0, 86, 116), (500, 10, 10)],
)
def test_the_declared_cost_sizes_a_dataset(tmp_path, monkeypatch, cost, explored, collected):
    monkeypatch.setattr("flapenv.datasets.explore._check_held", lambda *_: None)
    monkeypatch.setattr(collect_jobs.Collection, "fill", lambda self, *_, **__: self.episodes)
    assert flapenv.explore(tmp_path / "a", "hover", aero=Downwash(cost)) == explored
    assert flapenv.collect(tmp_path / "b", aero=Downwash(cost)) == collected


def test_a_stopped_run_flies_no_finished_flight_again(tmp_path, monkeypatch, capsys):
    flapenv.explore(tmp_path / "whole", "hover", 5, aero=Downwash(), progress=True)
    assert "5 flights will take about 1 min" in capsys.readouterr().err

    @contextlib.contextmanager
    def stopped_workers(*_, **__):
        def out_of_order(fly, seeds):
            yield from (fly(seeds[k]) for k in (0, 4, 2))
            raise KeyboardInterrupt

        yield out_of_order

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(collect_jobs, "spread", stopped_workers)
        flapenv.explore(tmp_path / "broken", "hover", 5, aero=Downwash())
    assert flaplog.open(tmp_path / "broken").sizes["episode"] == 1
    Downwash.flights = 0
    flapenv.explore(tmp_path / "broken", "hover", 5, aero=Downwash(), resume=True)
    assert Downwash.flights == 2
    xr.testing.assert_identical(flaplog.open(tmp_path / "broken"), flaplog.open(tmp_path / "whole"))
    assert not list((tmp_path / "broken").rglob(".waiting*"))


@pytest.mark.slow
def test_the_command_uses_the_cores_and_gives_the_same_flights(tmp_path, capsys):
    aero = ["--aero", f"{__file__}:Downwash"]
    for name, threads in (("one", "1"), ("two", "2")):
        arguments = ["collect", str(tmp_path / name), "--explore", "hover", "--episodes", "4"]
        assert main([*arguments, *aero, "--threads", threads]) == 0
    assert "on 1 core" in capsys.readouterr().err
    xr.testing.assert_identical(flaplog.open(tmp_path / "one"), flaplog.open(tmp_path / "two"))


@pytest.mark.parametrize(
    ("task", "keywords"),
    [
        ("hover", {"mount": "fixed"}),
        ("hover", {"action": "angles"}),
        ("cruise", {"randomize": True}),
    ],
)
def test_any_task_is_explored_with_all_that_a_load_model_reads(tmp_path, task, keywords):
    class Same(Downwash):
        def __call__(self, motion):
            return motion.blade_element

    flapenv.explore(tmp_path / "flights", task, 2, aero=Same(), **keywords)
    data = flaplog.open(tmp_path / "flights")
    assert {"residual_force_left_normal", "dynamic_pressure_left"} <= set(data)
    assert data["length"].max() > 300


@pytest.mark.slow
def test_a_load_model_follows_the_costly_flow_and_teaches_a_dynamics_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flapenv.explore("flow.zarr", "hover", 30, aero=Downwash(doomed=[3]))
    assert flaplog.open("flow.zarr")["end_reason"].values.tolist().count("diverged") == 1
    result = flapenv.train_loads("flow.zarr", out="my-flow", windows=400_000)
    assert result["skipped_episodes"] == 1

    def path(**physics):
        core = build("FlapHover-v0", 8, wind=True, duration=20 / 34, **physics)
        classic = flapenv.controller("classic", gym.make_vec("FlapHover-v0", 8))
        return np.array([core.engine.get("position") for _ in steps(core, classic, 1000)])

    truth = path(aero=Downwash())
    learned, plain = (
        np.linalg.norm(path(**physics) - truth, axis=2).max(axis=0).mean() / 0.07
        for physics in ({"surrogate": "my-flow"}, {})
    )
    assert learned < 0.05 < 0.5 < plain

    arguments = ["collect", "fast.zarr", "--explore", "hover", "--surrogate", "my-flow"]
    assert main([*arguments, "--episodes", "20"]) == 0
    config = json.loads((tmp_path / "fast.zarr/zarr.json").read_text())["attributes"]["config"]
    assert config["surrogate"] == str(tmp_path / "my-flow")
    assert flapenv.train_dynamics("fast.zarr", out="faster", windows=2000)["task"] == "dynamics"


def test_only_a_load_model_can_stand_in_for_the_physics(tmp_path):
    with pytest.raises(ValueError, match="a load model as surrogate"):
        flapenv.explore(tmp_path / "flights", "hover", 2, surrogate="hummingbird-dynamics")


def test_three_costly_flights_teach_a_model_and_the_first_descends_into_its_wake(tmp_path):
    flapenv.explore(tmp_path / "flow", "hover", 3, aero=Downwash())
    first = flaplog.open(tmp_path / "flow").isel(episode=0, step=slice(900))
    assert 0 < first["wind_z"].min() == first["wind_z"].max()
    result = flapenv.train_loads(tmp_path / "flow", out=tmp_path / "model", windows=5000)
    assert result["episodes"] == {"train": 1, "val": 1, "test": 1}


def test_the_user_is_told_if_the_controller_does_not_hold_the_robot(tmp_path):
    class Feeble(Downwash):
        def __call__(self, motion):
            return flapenv.Loads(*(0.05 * load for load in vars(motion.blade_element).values()))

    with pytest.warns(UserWarning, match="flights crashed.*does not hold hummingbird"):
        flapenv.explore(tmp_path / "flights", "hover", 10, aero=Feeble())
