"""Where the lattice holds: the one place that tells flight from still air or a tail wind."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from flapenv.aero.lattice.induction import read
from flapenv.aero.protocol import Loads, Motion
from flapenv.arrays import Mask, Reals
from flapenv.kernels.jit import kernel
from flapenv.kernels.vectors import apply, cross, dot, mix

# Our estimates. A wing is out of reach when both are so: the flight speed along its chord is a
# small share of its whole speed, and the air meets it far from its leading edge.
SLOW = (0.15, 0.35)
SEPARATED = (math.radians(20), math.radians(30))
MOMENT = 0.05  # of a prescribed motion's time


def refusal(airspeed: float) -> ValueError:
    cause = "a tail wind" if airspeed < -0.5 else "all but still air, as in a hover"
    return ValueError(
        f"the vortex lattice assumes attached flow from ahead, and an airspeed of {airspeed:.2g} "
        f"m/s along the chord is {cause}: give a head wind, use the blade elements, or pass "
        "aero=flapenv.VortexLattice() to run it regardless"
    )


def check_record(record: Motion, time: Reals) -> None:
    """Refuse a prescribed motion that is out of reach for more than a moment."""
    weights = np.gradient(time)
    travel = np.average(record.hinge_velocity.mean(axis=1), axis=0, weights=weights)
    flight = travel - record.wind
    moving = (record.hinge_velocity != record.wind[:, None]) | (record.wing_angular_velocity != 0)
    weights = weights * moving.any(axis=(1, 2))
    outside = _trust(record, flight, _radii(record)) < 0.5
    if weights @ outside > MOMENT * weights.sum():
        raise refusal(float(np.median(_airspeed(record, flight)[outside])))


class Watch:
    """Keeps an env's lattice to what it can do.

    An env that is set up out of the lattice's reach is refused. A vehicle that strays there, as
    in a tumble, must stop no one's run: it gets the blade elements' loads until it is back.
    """

    def __init__(self, motion: Motion) -> None:
        self._radii = _radii(motion)
        self._samples, self._outside = np.zeros((2, len(motion.active)), int)
        self.lowest = np.ones(len(motion.active))  # trust, in each episode so far

    def reset(self, mask: Mask) -> None:
        self._samples[mask], self._outside[mask], self.lowest[mask] = 0, 0, 1

    def select(self, envs: Any) -> None:
        self._samples, self._outside = self._samples[envs], self._outside[envs]
        self.lowest = self.lowest[envs]

    def __call__(self, motion: Motion) -> Reals | None:
        """The trust in each vehicle's lattice, or None if it is whole in all."""
        flight = motion.body_velocity - motion.wind
        trust = _trust(motion, flight, self._radii)
        self._samples += motion.active
        if trust.min() == 1:
            return None
        trust[~motion.active] = 1
        outside, first = trust < 0.5, self._samples == 1
        self._outside += outside
        np.minimum(self.lowest, trust, out=self.lowest)
        # A mount allows no spin and no level travel. A free body has some after one sample.
        free = motion.body_velocity[:, :2].any(axis=1) | motion.body_angular_velocity.any(axis=1)
        mounted = outside & ~first & ~free & (2 * self._outside > self._samples)
        if mounted.any() or (outside & first).all():
            raise refusal(float(_airspeed(motion, flight)[mounted.argmax()]))
        return trust


def blend(lattice: Loads, elements: Loads, trust: Reals) -> Loads:
    """Move each vehicle's loads towards the blade elements' as the trust in it falls."""
    for field in fields(Loads):
        ours, theirs = getattr(lattice, field.name), getattr(elements, field.name)
        for n in np.flatnonzero(trust < 1):
            ours[n] = theirs[n] + trust[n] * (ours[n] - theirs[n])
    return lattice


def _radii(motion: Motion) -> Reals:
    return np.array([wing.gyration_radius for wing in motion.wings])


def _airspeed(motion: Motion, flight: Reals) -> Reals:
    return np.asarray(np.einsum("nwk,nk->nw", motion.wing_axes[:, :, 0], flight).min(axis=1))


def _trust(motion: Motion, flight: Reals, radii: Reals) -> Reals:
    """For each vehicle, from 1 where the lattice holds on every wing to 0 where it does not.

    `flight` is the vehicle's velocity through the air.
    """
    found, velocity = np.ones(len(flight)), motion.hinge_velocity - motion.wind[:, None]
    given = motion.wing_axes, velocity, motion.wing_angular_velocity, flight
    axes, velocity, spin, flight = (np.array(values, float, order="C") for values in given)
    _judge(axes, velocity, spin, flight, radii, found)
    return found


@kernel
def _judge(axes: Any, velocity: Any, spin: Any, flight: Any, radii: Reals, found: Reals) -> None:
    for n in range(len(found)):
        for k in range(len(radii)):
            frame = (read(axes[n, k, 0], 0), read(axes[n, k, 1], 0), read(axes[n, k, 2], 0))
            sweep = cross(read(spin[n, k], 0), frame[1])
            u, v, w = apply(frame, mix(1.0, read(velocity[n, k], 0), radii[k], sweep))
            speed = math.sqrt(u * u + v * v + w * w)
            if not speed > 0:
                found[n] *= speed != 0  # a diverged vehicle is the engine's to report
                continue
            fast = (dot(frame[0], read(flight[n], 0)) / speed - SLOW[0]) / (SLOW[1] - SLOW[0])
            angle = math.atan2(math.hypot(v, w), u)
            attached = (SEPARATED[1] - angle) / (SEPARATED[1] - SEPARATED[0])
            found[n] = min(found[n], max(fast, attached, 0.0))
