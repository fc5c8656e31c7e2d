"""Each joint's command, settings, linkage and steering, from what the file says of it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flapenv.vehicles.hinge import Hinge
from flapenv.vehicles.parts import Crank, Joint
from flapenv.vehicles.topology import JointForm

Wired = tuple[JointForm, Hinge]
_NO_ACTIONS = ("",) * 4


class JointStroke(NamedTuple):
    """What the stroke asks of a left joint: each sequence is of amplitude, bias and phase."""

    axis: tuple[int, int, int]
    nominal: Sequence[float]
    authority: Sequence[float]  # of a servo
    actions: Sequence[str]
    label: str  # that ends the names of a voltage's actions


def joint(name: str, table: str, link: int, side: int, given: Joint, asked: JointStroke) -> Wired:
    """A joint's structure and its numbers. `table` is where the file gives it."""
    amplitude, bias, phase = asked.nominal
    low, high = given.range or (-math.inf, math.inf)
    reach = (bias - abs(amplitude), bias + abs(amplitude))
    if given.servo and (reach[0] < low - 1e-9 or reach[1] > high + 1e-9):
        raise ValueError(
            f"the stroke's {table.rpartition('.')[2]} runs from {math.degrees(reach[0]):.4g} "
            f"to {math.degrees(reach[1]):.4g} degrees, outside {table}.range"
        )
    wave = [*asked.nominal, 0]
    authority = [*asked.authority, 0]
    command = name
    actions = (*asked.actions, "") if given.servo else _NO_ACTIONS
    sign = -1 if side < 0 and not asked.axis[1] else 1
    signs = np.array([sign, sign, 1.0, 1.0])
    wave_signs = signs
    overtones = np.empty((0, 2))
    source = given.motor or given.piezo
    if given.elastomer:
        half, reach_of_half = given.elastomer.amplitude / 2, given.elastomer.reach / 2
        wave = [half, half, phase + math.pi / 2, 0]
        authority = [reach_of_half, reach_of_half, 0, 0]
        wave_signs = np.ones(4)
        command = f"voltage_{asked.label}"
        actions = (f"voltage_amplitude_{asked.label}",) * 2 + ("", "")
    elif given.table:
        amplitude, bias, lead, overtones = given.table.series
        phase += lead
    elif source:
        wave = [source.amplitude or 0, source.bias, phase + math.pi / 2, 0]
        authority = [*source.reach[:2], 0, source.reach[2]]
        command = f"voltage_{asked.label}"
        kinds = ("voltage_amplitude", "voltage_bias", "", "split_cycle")
        actions = tuple(kind and f"{kind}_{asked.label}" for kind in kinds)
        if source.amplitude is None:
            actions = ("", command, "", "")
            amplitude = 0
    elif not (given.servo or given.follows):
        amplitude = 0
        bias = min(max(given.rest, low), high)

    stops = bool(given.range and not given.follows)
    sprung = not table.startswith("servo.")
    settings = _with_authority(actions, authority)
    form = JointForm(name, link, asked.axis, given.drive, stops, sprung, settings, command)
    form = form._replace(
        uneven=given.table is not None,
        droops=bool(given.servo and given.servo.max_speed),
        push=sign if given.elastomer else 1,
    )
    motion = signs[:3] * (amplitude, bias, phase)
    hinge = Hinge(given, sign, wave_signs * wave, wave_signs * authority, motion, given.motor)
    return form, dataclasses.replace(hinge, overtones=tuple(map(tuple, sign * overtones)))


def _with_authority(actions: Sequence[str], authority: Sequence[float]) -> tuple[str, ...]:
    """The names of a wave's settings, less those that have no authority."""
    return tuple(name if reach else "" for name, reach in zip(actions, authority, strict=True))


def crank(name: str, link: int, part: Crank) -> Wired:
    """A crank's joint. It turns about y, so that its angle is the same in a mirror."""
    throttle = f"throttle_{name}".replace("throttle_crank", "throttle", part.name == "crank")
    wave, authority = (np.array([0, value, 0, 0]) for value in (part.throttle, part.authority))
    settings = _with_authority(("", throttle, "", ""), authority.tolist())
    form = JointForm(name, link, (0, 1, 0), "crank", False, False, settings, throttle)
    hinge = Hinge(Joint(), 1, wave, authority, np.zeros(3), part.motor, glide_lock=part.glide_lock)
    return form._replace(latched=part.glide_lock is not None), hinge


def connected(joints: list[Wired], sides: Sequence[int]) -> list[Wired]:
    """The joints with their leaders and their steerers. `sides` is by link."""
    names = [form.name for form, _ in joints]
    found = []
    for form, hinge in joints:
        side = sides[form.link]
        if hinge.joint.follows:
            index = _named(hinge.joint.follows, side, names, form.name, "follows")
            hinge = _follower(form, hinge, *joints[index], side)
            form = form._replace(leader=index)
        for each in hinge.joint.steering:
            index = _named(each.by, side, names, form.name, "is steered by")
            steerer, its_hinge = joints[index]
            if steerer.name == form.name or not its_hinge.joint.range or its_hinge.joint.steering:
                raise ValueError(
                    f"{form.name} cannot be steered by {steerer.name}: name another joint, which "
                    "has a range and is not steered itself"
                )
            mirrored = _mirrored(steerer, side)
            along = hinge.sign * mirrored
            ratios = along * each.rest_ratio, along * each.stops_ratio, mirrored * each.slack_ratio
            hinge = dataclasses.replace(hinge, steering=(*hinge.steering, ratios))
            form = form._replace(steerers=(*form.steerers, index))
        found.append((form, hinge))
    return found


def _named(wanted: str, side: int, names: list[str], joint: str, verb: str) -> int:
    """The joint of this name, on the given side if it is one of a pair."""
    own = wanted + {1: "_left", -1: "_right", 0: ""}[side]
    if own not in names and wanted not in names:
        raise ValueError(
            f"{joint} {verb} {wanted!r}, which is no crank or joint: choose from "
            + ", ".join(name for name in names if name != joint)
        )
    return names.index(own if own in names else wanted)


def _mirrored(leader: JointForm, side: int) -> int:
    """The sign of a leader's angle, as a joint on this side takes it.

    A right joint moves as the left one would under the leader's mirror image. So one leader about
    y moves both sides alike, and one about x or z moves them oppositely.
    """
    return -1 if side < 0 and not leader.axis[1] else 1


def _follower(form: JointForm, hinge: Hinge, leader: JointForm, led: Hinge, side: int) -> Hinge:
    if led.joint.follows:
        raise ValueError(
            f"{form.name} follows {leader.name}, which is a follower itself: name the joint or "
            "crank that drives them"
        )
    if leader.drive == "crank":
        if hinge.joint.ratio is not None:
            raise ValueError(f"{form.name} follows a crank, so it takes a stroke and no ratio")
        return hinge
    if form.uneven:
        raise ValueError(
            f"{form.name} has a table, and {leader.name}, which it follows, is no crank"
        )
    ratio = hinge.sign * _mirrored(leader, side) * (hinge.joint.ratio or 1.0)
    return dataclasses.replace(hinge, ratio=ratio, motion=led.motion * (ratio, ratio, 1))
