"""A vehicle's structure without its numbers, and the actions and mirror images that follow."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from flapenv.arrays import Floats
from flapenv.vehicles.inputs import InputForm

MAX_LINKS = 64  # with both sides counted, and one for each joint of a wing
ACTION_MODES = ("angles", "wingbeat")
COMMAND_UNITS = {"servo": "rad", "motor": "V", "piezo": "V", "elastomer": "V", "crank": "1"}


class LinkForm(NamedTuple):
    """All of a link that is compiled in. It follows from which keys are given, not their values."""

    name: str
    parent: int  # its index, which is the lower; -1 for the body
    twin: int  # the index of its mirror image, or its own
    shifted: bool  # whether its origin may differ from its parent's
    rotated: str  # from its parent's axes: "", "pitch" or "any"
    solid: str  # its mass: "", a "plate" in its x-y plane, a "wing" not so flat, or "any"


class JointForm(NamedTuple):
    name: str
    link: int  # that it carries
    axis: tuple[int, int, int]  # in that link's axes
    drive: str  # of `COMMAND_UNITS`, or "" if it takes no command
    stops: bool
    sprung: bool  # whether it may have a spring or damping of its own
    # The setting, if any, for its command's amplitude, bias, phase and split cycle.
    wave: tuple[str, ...]
    input: str  # the name of its command, and of its "angles" action
    leader: int | None = None  # the joint that moves it through a linkage
    uneven: bool = False  # whether that linkage has a table
    steerers: tuple[int, ...] = ()  # the joints that move its rest or its stops
    droops: bool = False  # whether its servo has a top speed
    latched: bool = False  # whether it is a crank with a glide lock
    push: int = 1  # the sign of an elastomer's torque, which its voltage cannot carry


class WingForm(NamedTuple):
    name: str  # "left", or such as "hind_left" or "panel2_left"
    link: int
    side: int  # 1 or -1. A wing's own axes are its link's, with y times this.
    polar: str


class Topology(NamedTuple):
    """The structure of a tree. Vehicles of one topology share their compiled code."""

    links: tuple[LinkForm, ...]  # depth first, the body at 0, and each left limb before its twin
    joints: tuple[JointForm, ...]
    wings: tuple[WingForm, ...]
    plates: tuple[int, ...]  # the link of each
    battery: bool = False
    buoyant: bool = False  # whether it is in a liquid, or any part has a volume
    fixed_frequency: bool = False  # whether the frequency's authority is 0
    inputs: tuple[InputForm, ...] = ()

    @property
    def drives(self) -> list[int]:
        """The joints that take a command."""
        return [k for k, joint in enumerate(self.joints) if joint.drive]

    def driven_by(self, *kinds: str) -> list[int]:
        return [k for k, joint in enumerate(self.joints) if joint.drive in kinds]

    @property
    def cranks(self) -> list[int]:
        """The joints that turn round once a beat. Their angles are kept from 0 to 2 pi."""
        return self.driven_by("crank")

    @property
    def pacer(self) -> int | None:
        """The crank whose angle is the stroke's phase. With None, the stroke generator sets the
        beat.
        """
        return next(iter(self.cranks), None)

    @property
    def followers(self) -> list[int]:
        """The joints that have a leader, and so no freedom of their own."""
        return [k for k, joint in enumerate(self.joints) if joint.leader is not None]

    @property
    def electric(self) -> bool:
        """Whether the file says enough for its electrical power to be reported."""
        return self.battery or bool(self.driven_by("motor", "piezo", "elastomer", "crank"))

    @property
    def setting_names(self) -> tuple[str, ...]:
        """What the stroke generator takes. Each is a "wingbeat" action, or is moved by inputs."""
        pace = ("frequency",) * (self.pacer is None and not self.fixed_frequency)
        return (*pace, *(name for name, _ in self.action_joints("wingbeat")))

    def action_names(self, mode: str) -> tuple[str, ...]:
        if mode == "angles":
            return tuple(name for name, _ in self.action_joints(mode))
        return (*self._unmixed(), *(each.name for each in self.inputs))

    def _unmixed(self) -> list[str]:
        moved = {name for each in self.inputs for name, _ in each.moves}
        return [name for name in self.setting_names if name not in moved]

    def action_joints(self, mode: str) -> list[tuple[str, int]]:
        """Each "angles" action, or each setting of a drive, with its joint."""
        driven = [(k, self.joints[k]) for k in self.drives]
        if mode == "angles":
            return [(joint.input, k) for k, joint in driven]
        return [(name, k) for k, joint in driven for name in dict.fromkeys(joint.wave) if name]

    def settings(self, action: Iterable[Any]) -> dict[str, Any]:
        """Each setting under the entries of a "wingbeat" action: numbers, arrays or symbols."""
        entries = list(action)
        unmixed = self._unmixed()
        found = dict(zip(unmixed, entries, strict=False))
        for each, value in zip(self.inputs, entries[len(unmixed) :], strict=False):
            for name, weight in each.moves:
                found[name] = found.get(name, 0) + weight * value
        return found

    def pace(self, action: Iterable[Any]) -> Any:
        """The setting of the frequency, likewise. It is 0 where there is none."""
        return self.settings(action).get("frequency", 0)

    def mixer(self) -> Floats:
        """(settings, actions): what a unit of each "wingbeat" action adds to each setting."""
        count = len(self.action_names("wingbeat"))
        rows = self.settings(np.eye(count))
        return np.reshape([rows[name] for name in self.setting_names], (len(rows), count))

    def mirror_joints(self) -> tuple[list[int], list[int]]:
        """Which joint takes each one's place in a motion's mirror image, and with what sign."""
        carried = [joint.link for joint in self.joints]
        twins = [carried.index(self.links[link].twin) for link in carried]
        return twins, [1 if joint.axis[1] else -1 for joint in self.joints]

    def mirror_actions(self, mode: str) -> Floats:
        """The matrix that turns an action into that of the mirror-image flight.

        If some input has no mirror image, it leaves every action as it is.
        """
        if mode == "angles":
            return self._mirror_commands()
        mirror = self.mirror_inputs()
        return np.eye(len(self.action_names(mode))) if mirror is None else mirror

    def mirror_inputs(self) -> Floats | None:
        """The same of "wingbeat" actions, or None unless each mirrors into one other, or itself."""
        mixer = self.mixer()
        images = self._mirror_settings() @ mixer
        mirror = np.zeros((mixer.shape[1],) * 2)
        for k, image in enumerate(images.T):
            matches = (
                (other, sign)
                for other in (k, *range(len(mirror)))
                for sign in (1, -1)
                if np.array_equal(image, sign * mixer[:, other])
            )
            other, sign = next(matches, (k, 0))
            mirror[other, k] = sign
        return mirror if np.array_equal(mirror @ mirror, np.eye(len(mirror))) else None

    def _mirror_commands(self) -> Floats:
        twins, signs = self.mirror_joints()
        drives = self.drives
        mirror = np.zeros((len(drives),) * 2)
        for row, k in enumerate(drives):
            unsigned = self.joints[k].drive == "elastomer"
            mirror[row, drives.index(twins[k])] = 1 if unsigned else signs[k]
        return mirror

    def _mirror_settings(self) -> Floats:
        names = self.setting_names
        twins, signs = self.mirror_joints()
        mirror = np.eye(len(names))
        for k in self.drives:
            sign = signs[k] if twins[k] == k else 1  # a right joint's wave is mirrored already
            for own, twin in zip(self.joints[k].wave, self.joints[twins[k]].wave, strict=True):
                if own:
                    mirror[names.index(own)] = sign * np.equal(names, twin)
        return mirror


def mirror_halves(mirror: Floats, sign: int) -> Floats:
    """Rows that span what a mirror matrix leaves as it is (`sign` = 1), or reverses (-1)."""
    rows = np.sign(np.eye(len(mirror)) + sign * mirror)
    return np.asarray(rows[rows.any(axis=1) & ~np.tril(rows, -1).any(axis=1)])
