import json

import numpy as np
import pytest

import flapenv
from flapenv.cli.main import main


@pytest.mark.parametrize(
    ("name", "speed"), [("ornithopter", 7), ("ornithopter", 9), ("hummingbird", 0), ("hawkmoth", 1)]
)
def test_the_orbit_repeats_in_the_env_and_carries_the_weight(record, name, speed):
    found = flapenv.trim(name, speed)
    state, frequency = found.orbit[0], found.stroke["frequency"]
    attitude = [np.cos(state[7] / 2), 0, np.sin(state[7] / 2), 0]
    start = {"velocity": state[3:6], "attitude": attitude, "angular_velocity": state[9:12]}
    beats = 200 if found.stable else 2
    keywords = {
        "vehicle": name,
        "action": "wingbeat",
        "start": start,
        "joints": [("angle", state[12:16]), ("rate", state[16:20])],
        "duration": beats / frequency,
    }
    flight = record("FlapKAD-v0", lambda _: found.action, **keywords)
    beat = flight.drop_vars(["split", "end_reason"]).isel(step=slice(-48, None)).mean()
    lift = beat.force_left_z + beat.force_right_z + beat.force_body_z
    assert lift == pytest.approx(found.vehicle.weight, rel=0.02)
    assert beat.velocity_x == pytest.approx(speed, abs=0.01 * found.vehicle.tip_speed)
    assert beat.vertical_velocity == pytest.approx(0, abs=0.01 * found.vehicle.tip_speed)
    assert beat.aerodynamic_power == pytest.approx(found.aerodynamic_power, rel=0.02)


def test_the_hovering_hawkmoth_has_the_known_longitudinal_modes():
    modes = [mode for mode in flapenv.trim("hawkmoth").modes if mode.motion == "longitudinal"]
    assert [mode.kind for mode in modes] == ["unstable oscillation", "decay", "decay"]
    assert modes[2].eigenvalue.real < 4 * modes[1].eigenvalue.real


def test_the_phugoid_is_the_one_that_a_disturbed_flight_shows(record):
    phugoid = flapenv.trim("ornithopter").modes[0].eigenvalue
    keywords = {"action": "wingbeat", "start": {"velocity": [7.3, 0, 0]}, "duration": 80 / 4.59}
    speed = record("FlapKAD-v0", lambda _: np.zeros(11), **keywords).velocity_x.values[480::48]
    history = np.column_stack([speed[1:-1], speed[:-2], np.ones(len(speed) - 2)])
    a, b, _ = np.linalg.lstsq(history, speed[2:])[0]
    observed = 4.59 * np.log(max(np.roots([1, -a, -b]), key=np.imag))
    assert observed == pytest.approx(phugoid, abs=0.03)


def test_a_vehicle_that_cannot_fly_is_told_why():
    heavy = flapenv.load_vehicle("hummingbird").replace(body={"mass": 0.05})
    with pytest.raises(flapenv.CannotFly, match=r"cannot hover.*lift falls short.*amplitude"):
        flapenv.trim(heavy)


def test_the_command(capsys):
    assert main(["trim", "hawkmoth", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["stable"] is False
    assert result["aerodynamic_power"] > 0
    assert main(["trim"]) == 0
    assert "flies level at 7 m/s" in capsys.readouterr().out
    assert main(["trim", "ornithopter", "--speed", "0"]) == 1
    assert "cannot hover" in capsys.readouterr().err
