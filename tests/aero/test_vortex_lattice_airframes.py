"""The lattice on any airframe, in hand-made motions."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from flapenv import Motion, VortexLattice, Wing, load_vehicle
from flapenv.aero.lattice import roots

TAIL = load_vehicle("ornithopter").surfaces[0]
SPEED, DT, MIRROR = 6.0, 1 / 192, np.array([1, -1, 1])
PRESSURE = SPEED**2 / 2


def rectangle(span, chord):
    return Wing.from_planform([0, span], [0, 0], [-chord] * 2, polar="attached")


@dataclass(frozen=True)
class Part:
    """A wing or a tail that is pitched nose up, and rolls and pitches at 4 Hz."""

    shape: object
    place: tuple
    pitch: float = 0.08
    roll_by: float = 0.0
    pitch_by: float = 0.0
    gap: float = np.inf
    right: bool = False

    def frame(self, time):
        wave, rate = np.sin(8 * np.pi * time), 8 * np.pi * np.cos(8 * np.pi * time)
        angles = [self.roll_by * wave, -self.pitch - self.pitch_by * wave]
        axes = Rotation.from_euler("XY", angles).as_matrix().T
        spin = rate * (np.array([self.roll_by, 0, 0]) - self.pitch_by * axes[1])
        return (axes * MIRROR, spin * -MIRROR) if self.right else (axes, spin)


def pair(wing, place, gap=0.02, **stroke):
    return [
        Part(wing, np.add(place, (0, side * gap, 0)), gap=gap, right=side < 0, **stroke)
        for side in (1, -1)
    ]


def motion(wings, tails, time):
    fields = {}
    for parts, name, point in ((wings, "wing", "hinge"), (tails, "surface", "surface")):
        frames = [part.frame(time) for part in parts]
        fields |= {
            f"{name}_axes": np.reshape([axes for axes, _ in frames], (1, -1, 3, 3)),
            f"{name}_angular_velocity": np.reshape([spin for _, spin in frames], (1, -1, 3)),
            f"{point}_position": np.reshape([part.place for part in parts], (1, -1, 3)),
            f"{point}_velocity": np.zeros((1, len(parts), 3)),
        }
    return Motion(
        active=np.ones(1, bool),
        dt=DT,
        wings=tuple(part.shape for part in wings),
        root_gaps=tuple(part.gap for part in wings),
        surfaces=tuple(part.shape for part in tails),
        density=np.ones(1),
        wind=np.array([[-SPEED, 0, 0]]),
        body_axes=np.eye(3)[None],
        body_position=np.zeros((1, 3)),
        body_velocity=np.zeros((1, 3)),
        body_angular_velocity=np.zeros((1, 3)),
        blade_element=None,
        **fields,
    )


def fly(wings, tails=(), samples=1, **options):
    """The wings' force and moment, (samples, W, 6), and the tails', (samples, 6)."""
    lattice = VortexLattice(**{"wake_rows": 24, "free_rows": 8, "start": "steady"} | options)
    loads = [lattice(motion(wings, tails, k * DT)) for k in range(samples)]
    return (
        np.array([np.hstack([each.wing_force[0], each.wing_moment[0]]) for each in loads]),
        np.array([np.hstack([each.tail_force[0], each.tail_moment[0]]) for each in loads]),
    )


BIG, SMALL = rectangle(0.4, 0.12), Wing.from_planform([0, 0.3], [0, -0.04], [-0.1, -0.08])
STROKE = {"roll_by": 0.3, "pitch_by": 0.1}


def test_eight_wings_far_apart_fly_as_each_group_does_alone():
    groups = [
        pair(BIG, (0, 0, 0), **STROKE),
        pair(BIG, (0, 0, 30), roll_by=-0.2),
        pair(SMALL, (0, 40, 0), gap=0.0, **STROKE),
        [Part(SMALL, (5, -30, 0), **STROKE)],
        [Part(BIG, (0, -30, 30), right=True)],
    ]
    together, _ = fly([wing for group in groups for wing in group], samples=10)
    alone = np.concatenate([fly(group, samples=10)[0] for group in groups], axis=1)
    assert together == pytest.approx(alone, abs=1e-3 * abs(alone).max())


def test_the_order_of_the_wings_does_not_matter():
    wings = pair(BIG, (0, 0, 0), 0.0, **STROKE) + pair(BIG, (-0.2, 0, 0), 0.0, roll_by=-0.2)
    wings, order = [*wings, Part(SMALL, (0.2, 0.1, 0.1))], [3, 0, 4, 2, 1]
    wanted = fly(wings, samples=12)[0][:, order]
    found = fly([wings[k] for k in order], samples=12)[0]
    assert found == pytest.approx(wanted, abs=1e-3 * abs(wanted).max())


def test_an_x_wing_whose_four_wings_share_a_hinge_is_paired_rightly():
    wings = pair(BIG, (0, 0, 0), 0.0, roll_by=0.4) + pair(BIG, (0, 0, 0), 0.0, roll_by=-0.4)
    found = roots.pairs(motion([wings[k] for k in (3, 0, 2, 1)], (), 0.05))
    assert sorted(found.tolist()) == [[1, 3], [2, 0]]


def test_a_hind_wing_loses_the_lift_that_lifting_line_theory_gives():
    y = np.sin(np.linspace(0, np.pi / 2, 60))
    chord = 0.12 * np.sqrt(1 - y * y)
    fore = pair(Wing.from_planform(0.5 * y, chord / 4, -0.75 * chord), (0, 0, 0), 0.0)
    hind, long = pair(rectangle(0.15, 0.05), (-1.5, 0, -0.01), 0.0), {"wake_rows": 400}
    lifts = fly(fore + hind, **long)[0][0, :, 2]
    lost = 0.08 * (1 - lifts[2:].sum() / fly(hind, **long)[0][0, :, 2].sum())
    # Far behind an elliptic wing, of span 1 here, the air has turned by 2 CL / (pi AR).
    assert lost == pytest.approx(2 * lifts[:2].sum() / (PRESSURE * np.pi), rel=0.08)


def test_a_wake_passes_over_a_hind_wing_without_spikes():
    wings = pair(BIG, (0, 0, 0), **STROKE) + pair(SMALL, (-0.3, 0, 0))
    lift = fly(wings, samples=60)[0][12:, 2, 2]
    assert abs(np.diff(lift, 2)).max() < 0.02 * np.ptp(lift)


FAR = [Part(BIG, (0, 0, 50))]


@pytest.mark.parametrize("deflection", [-0.06, 0.04])
def test_a_deflected_tail_lifts_by_its_slope_where_it_now_is(deflection):
    place = (-0.6, 0.1, 0.05)  # the surface's own position and incidence are others
    force, moment = np.split(fly(FAR, [Part(TAIL, place, deflection)], wake_rows=200)[1][0], 2)
    assert force[2] == pytest.approx(PRESSURE * TAIL.area * TAIL.lift_slope * deflection, rel=0.02)
    assert moment == pytest.approx(np.cross(place, force), abs=0.005 * abs(moment).max())


def test_a_pitching_tail_feels_its_own_rate():
    tail = Part(TAIL, (0, 0, 0), 0.0, pitch_by=0.05)
    lift = fly(FAR, [tail], samples=49, wake_rows=96)[1][-1, 2]
    # The same plate as a wing, as it passes through zero angle: all of its lift is from the rate.
    share = TAIL.lift_slope / (2 * np.pi)
    chord = np.sqrt(TAIL.area * (1 - share**2) / (4 * share))
    plate = Wing.from_planform([0, TAIL.area / chord], [chord / 4] * 2, [-0.75 * chord] * 2)
    wanted = fly([replace(tail, shape=plate)], samples=49)[0][-1, 0, 2]
    assert lift == pytest.approx(wanted, rel=0.15)


def test_a_motion_whose_wings_and_outlines_differ_in_number_is_refused():
    with pytest.raises(ValueError, match="2 wings have 1 outlines"):
        VortexLattice()(replace(motion(pair(BIG, (0, 0, 0)), (), 0), wings=(BIG,)))
