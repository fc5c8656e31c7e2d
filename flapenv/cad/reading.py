"""From a URDF or MJCF file to its segments. MuJoCo parses it, poses it and weighs its shapes."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from flapenv.arrays import Floats
from flapenv.cad.assembly import CoordinateFrame, Mass, Membrane, Mimic, Revolute, Segment, combined
from flapenv.cad.documents import LOOP_ADVICE, read_spec
from flapenv.cad.shapes import Shapes
from flapenv.vehicles.mjcf import SMALLEST_INERTIA
from flapenv.vehicles.plausibility import GRAVITY
from flapenv.vehicles.topology import MAX_LINKS

LONGEST_WING = 2.0  # m: a longer one is more likely in another unit
_NEXT_TO_NOTHING = 2e-15  # kg or kg m²: just over the least that MuJoCo lets a moving body have
_Equality = mujoco.mjtEq
_NO_HINGE = {
    int(mujoco.mjtJoint.mjJNT_SLIDE): (
        "slides, and a vehicle's joints only turn. Make it fixed, or delete it with its linkage. "
        'In the vehicle file, give the joint that it moves a piezo, or follows = "crank"'
    ),
    int(mujoco.mjtJoint.mjJNT_BALL): (
        "is a ball joint, and a vehicle's joints turn about one axis. Write it as two hinges: "
        "one to flap, and then one to twist"
    ),
}


class Units(NamedTuple):
    """The size of a model's units of length and mass. That of time is the second."""

    metres: float
    kilograms: float


def read_robot(
    path: Path, wings: Sequence[str], surfaces: Sequence[str], units: Units | None, notes: list[str]
) -> tuple[str, Segment]:
    """A robot's name, and its body with all that it carries. `notes` gains what was left out."""
    with _mujoco_messages():
        spec = read_spec(path)
        reader = _Reader(spec, path.parent, wings, surfaces, units or Units(1.0, 1.0), notes)
    body = reader.body()
    if units is None:
        _check_metres(body, float(np.linalg.norm(spec.option.gravity)))
    return spec.modelname, body


def _check_metres(body: Segment, gravity: float) -> None:
    """Neither format states its units, so ask for them where metres are unlikely."""
    advice = "say which units it is in, as in --units cm g, or --units m kg"
    longest = max(body.wings, key=lambda sheet: sheet.size)
    if gravity > GRAVITY.high:
        raise ValueError(f"its gravity is {gravity:.4g}: {advice}")
    if longest.size > LONGEST_WING:
        raise ValueError(
            f"the shape of {longest.name} is about {longest.size:.3g} m long. If only its mesh is "
            f'in mm, give that scale="0.001 0.001 0.001". Otherwise {advice}'
        )


@contextlib.contextmanager
def _mujoco_messages() -> Iterator[None]:
    """MuJoCo's errors on one line. Its warnings, about simulating, would leave a log file here."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    except ValueError as error:
        # Its line numbers are those of the tidied document.
        text = re.sub(r"^(XML )?Error: |(?<='), line \d+|, id -?\d+", "", str(error).strip())
        raise ValueError(": ".join(filter(None, text.splitlines()))) from None
    finally:
        mujoco.set_mju_user_warning(before)


class _Reader:
    """A compiled model in the pose in which it is drawn, and the links that the user named."""

    def __init__(
        self,
        spec: mujoco.MjSpec,
        folder: Path,
        wings: Sequence[str],
        surfaces: Sequence[str],
        units: Units,
        notes: list[str],
    ) -> None:
        known = [body.name for body in spec.bodies[1:] if body.name]
        for name in (*wings, *surfaces):
            if name not in known:
                raise ValueError(f"it has no link {name!r}: choose from {', '.join(known)}")
        self._notes = notes
        self._shapes = Shapes(spec, folder)
        masses = _weigh(spec, self._shapes)
        self._model = self._shapes.compile_with_points()
        self._units = Units(units.metres, units.kilograms / _mass_scale(self._model))
        self._masses = [mass.scaled(*self._units) for mass in masses]
        self._data = _posed(self._model)
        self._wings = [self._model.body(name).id for name in wings]
        self._surfaces = [self._model.body(name).id for name in surfaces]
        self._root = self._model.body_rootid[self._wings[0]]
        for link in (*self._wings, *self._surfaces):
            if link == self._root or self._model.body_rootid[link] != self._root:
                raise ValueError(
                    f"{self._name(link)} does not hang from the robot's body: the wings must all "
                    "hang from one link, and not from the world"
                )
        self._mimics = self._read_equalities()

    def body(self) -> Segment:
        model = self._model
        own = model.body_rootid == self._root
        if own[model.jnt_bodyid].sum() > MAX_LINKS:
            raise ValueError(f"it has more than the limit of {MAX_LINKS} joints")
        if apart := [self._name(k) for k in self._children(0) if k != self._root]:
            self._notes.append(f"Left out, since they are not on the robot: {', '.join(apart)}.")
        body = self._segment(self._root, None)
        if body.wing:
            raise ValueError(
                f"no joint moves {body.wing.name}, so it is no flapping wing: give it a revolute "
                "joint, or name it as a surface"
            )
        if not body.mass.mass:
            raise ValueError(f"the body, {body.name}, has no mass: export it with its inertia")
        # A quarter turn stands the robot upright. Any other is only an attitude to start from.
        axes = self._data.xmat[self._root].reshape(3, 3)
        square = np.allclose(axes, axes.round(), atol=0.01)
        origin = self._units.metres * self._data.xpos[self._root]
        return body.seen_from(CoordinateFrame(origin, np.eye(3) if square else axes))

    def _name(self, link: int) -> str:
        return str(self._model.body(link).name or f"link{link}")

    def _joint_name(self, joint: int) -> str:
        link = self._model.jnt_bodyid[joint]
        return str(self._model.joint(joint).name or f"{self._name(link)}_joint{joint}")

    def _children(self, link: int) -> list[int]:
        return [k for k in np.flatnonzero(self._model.body_parentid == link).tolist() if k]

    def _fixed_to(self, link: int) -> list[int]:
        """A link, and those below it that no joint parts from it."""
        links = [link]
        for each in links:
            links += [k for k in self._children(each) if not self._model.body_jntnum[k]]
        return links

    def _segment(self, link: int, joint: Revolute | None) -> Segment:
        links = self._fixed_to(link)
        parts = [self._sheet(k) for k in self._wings if k in links]
        wing = None
        if parts:
            wing = Membrane(parts[0].name, np.concatenate([part.triangles for part in parts]))
        moving = [k for each in links for k in self._children(each) if k not in links]
        return Segment(
            tuple(map(self._name, links)),
            combined(self._masses[k] for k in links),
            joint,
            wing,
            tuple(self._sheet(k) for k in self._surfaces if k in links),
            tuple(map(self._limb, moving)),
        )

    def _limb(self, link: int) -> Segment:
        """A link on its joints. Of several, each but the last carries only the next."""
        first = self._model.body_jntadr[link]
        *others, last = map(self._joint, range(first, first + self._model.body_jntnum[link]))
        segment = self._segment(link, last)
        for joint in reversed(others):
            segment = Segment((joint.name,), combined([]), joint, None, (), (segment,))
        return segment

    def _sheet(self, link: int) -> Membrane:
        """A link's own shape, or else that of the links which are fixed to it."""
        name = self._name(link)
        for links in ([link], self._fixed_to(link)):
            geoms = np.flatnonzero(np.isin(self._model.geom_bodyid, links)).tolist()
            if geoms:
                triangles = self._shapes.triangles(self._model, self._data, geoms)
                return Membrane(name, self._units.metres * triangles)
        raise ValueError(f"{name} has no mesh or box, from which to take its outline")

    def _joint(self, index: int) -> Revolute:
        model = self._model
        name = self._joint_name(index)
        if problem := _NO_HINGE.get(int(model.jnt_type[index])):
            raise ValueError(f"the joint {name} {problem}")
        place = model.jnt_qposadr[index]
        drawn = model.qpos0[place]
        freedom = model.jnt_dofadr[index]
        low, high = model.jnt_range[index] - drawn
        joint = Revolute(
            name,
            self._data.xanchor[index],
            self._data.xaxis[index],
            limits=(low, high) if model.jnt_limited[index] and high - low < 6.28 else None,
            spring=model.jnt_stiffness[index],
            rest=model.qpos_spring[place] - drawn,
            damping=model.dof_damping[freedom],
            armature=model.dof_armature[freedom],
            friction=model.dof_frictionloss[freedom],
            max_torque=self._max_torque(index),
            mimic=self._mimics.get(index),
        )
        return joint.scaled(*self._units)

    def _max_torque(self, joint: int) -> float:
        """URDF's effort, or the limit of an actuator on the joint, or else zero."""
        model = self._model
        direct = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        driving = direct & (model.actuator_trnid[:, 0] == joint)
        torques = np.abs(model.actuator_forcerange[driving, 1] * model.actuator_gear[driving, 0])
        return float(model.jnt_actfrcrange[joint, 1] or torques.sum())

    def _read_equalities(self) -> dict[int, Mimic]:
        """Each joint that follows another in proportion. A closed loop is refused."""
        model = self._model
        mimics = {}
        left_out = []
        for k in np.flatnonzero(model.eq_active0).tolist():
            ends = [model.eq_obj1id[k], model.eq_obj2id[k]]
            name = model.eq(k).name or f"number {k + 1}"
            offset, ratio, *curve = model.eq_data[k, :5]
            kind = _Equality(model.eq_type[k])
            if kind in (_Equality.mjEQ_CONNECT, _Equality.mjEQ_WELD):
                on_sites = model.eq_objtype[k] == mujoco.mjtObj.mjOBJ_SITE
                links = model.site_bodyid[ends] if on_sites else ends
                if (model.body_rootid[links] == self._root).all():
                    first, second = map(self._name, links)
                    raise ValueError(
                        f"the equality {name} ties {first} to {second}, which closes a loop. "
                        + LOOP_ADVICE
                    )
            elif kind == _Equality.mjEQ_JOINT and ends[1] >= 0 and not any(curve):
                mimics[int(ends[0])] = Mimic(self._joint_name(ends[1]), ratio, offset)
            else:
                left_out.append(name)
        if left_out:
            names = ", ".join(left_out)
            self._notes.append(f'Left out the equalities {names}: write linkages with "follows".')
        if model.tendon_stiffness.any():
            self._notes.append("Left out the tendons' springs: give each joint its own spring.")
        return mimics


def _posed(model: mujoco.MjModel) -> mujoco.MjData:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return data


def _mass_scale(model: mujoco.MjModel) -> float:
    """The factor by which `to_mjcf` made an insect heavy enough for MuJoCo."""
    names = [model.numeric(k).name for k in range(model.nnumeric)]
    return float(model.numeric("mass_scale").data[0]) if "mass_scale" in names else 1.0


def _weigh(spec: mujoco.MjSpec, shapes: Shapes) -> list[Mass]:
    """Each body's mass, in the world's axes.

    A stated inertia is taken as it stands. MuJoCo would refuse that of a flat wing which rounding
    has put past the limit, and its principal axes are inexact for the very small.
    """
    compiler = spec.compiler
    from_shapes = compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    stated = {}
    for index, body in enumerate(spec.bodies):
        if body.explicitinertial and not (from_shapes and body.geoms):
            if body.mass < 0:
                raise ValueError(f"{body.name} has a negative mass")
            stated[index] = body.mass, _stated_inertia(body)
            body.fullinertia = [np.nan, 0, 0, 0, 0, 0]
            body.inertia = np.ones(3)
    total = compiler.settotalmass
    compiler.settotalmass = -1
    compiler.fusestatic = False
    compiler.discardvisual = False
    compiler.alignfree = False
    compiler.boundmass = _NEXT_TO_NOTHING
    compiler.boundinertia = _NEXT_TO_NOTHING
    never = compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    weighed = [] if never else [body for k, body in enumerate(spec.bodies) if k and k not in stated]
    model = shapes.compile_to_weigh(weighed)
    data = _posed(model)

    masses = []
    scale = model.body_mass.sum() / total if total > 0 else 1.0
    for k in range(model.nbody):
        mass, inertia = stated.get(k, (model.body_mass[k], np.diag(model.body_inertia[k])))
        axes = data.ximat[k].reshape(3, 3)
        real = mass > SMALLEST_INERTIA  # or it only stands in for no mass at all
        masses.append(Mass(real * mass / scale, data.xipos[k], axes @ inertia @ axes.T / scale))
    return masses


def _stated_inertia(body: Any) -> Floats:
    if np.isnan(body.fullinertia[0]):
        return np.diag(body.inertia)
    xx, yy, zz, xy, xz, yz = body.fullinertia
    return np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
