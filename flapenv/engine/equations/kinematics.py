"""How each link moves, from the body outwards."""

from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca

from flapenv.engine.equations.symbols import SX, Symbols, matrix


class Turn(NamedTuple):
    """A rotation that takes a vector from a parent's axes towards its child's."""

    matrix: SX
    plane: tuple[int, int] | None = None  # the two axes that turn, if the third stays

    def undone(self, tensor: SX) -> SX:
        """A 3 x 3 tensor in the axes before the turn.

        In a plane this takes the double angle, as Featherstone does in his appendix A.5.
        """
        found = self.matrix.T @ (tensor @ self.matrix)
        if self.plane is not None:
            i, j = self.plane
            cos, sin = self.matrix[i, i], self.matrix[i, j]
            uneven, skewed = tensor[j, j] - tensor[i, i], tensor[i, j] + tensor[j, i]
            along = sin * sin * uneven - sin * cos * skewed
            across = sin * cos * uneven + sin * sin * skewed
            found[i, i], found[i, j] = tensor[i, i] + along, tensor[i, j] - across
            found[j, i], found[j, j] = tensor[j, i] - across, tensor[j, j] - along
        return found


@dataclass
class Frame:
    """One link. Vectors are in its own axes."""

    offset: SX  # of its origin, in its parent's axes
    turns: list[Turn]  # which, in order, take a vector from its parent's axes to its own
    joint: int | None
    axis: SX
    spin: SX
    velocity: SX  # of its origin, through the air
    gravity: SX
    # What it would have if neither the body nor any joint accelerated. The linear one is of its
    # origin, less gravity.
    angular_bias: SX
    linear_bias: SX
    to_body: SX  # rotation
    origin: SX  # in body axes

    def inward(self, vector: SX) -> SX:
        """From its own axes to its parent's."""
        for turn in reversed(self.turns):
            vector = turn.matrix.T @ vector
        return vector

    def outward(self, vector: SX) -> SX:
        for turn in self.turns:
            vector = turn.matrix @ vector
        return vector

    def carried(self, parent: SX) -> SX:
        """What its parent's (angular, linear) acceleration gives it."""
        linear = parent[3:] + ca.cross(parent[:3], self.offset)
        return ca.vertcat(self.outward(parent[:3]), self.outward(linear))

    def passed(self, load: SX) -> SX:
        """A (moment, force) on it, as its parent feels it."""
        force = self.inward(load[3:])
        return ca.vertcat(self.inward(load[:3]) + ca.cross(self.offset, force), force)


def body_to_world(attitude: SX) -> SX:
    """The quaternion need not have unit length."""
    w, x, y, z = attitude.elements()
    a, b, c = (2 / ca.sumsqr(attitude) * attitude[1:]).elements()
    return ca.blockcat(
        [
            [1 - (b * y + c * z), a * y - c * w, a * z + b * w],
            [a * y + c * w, 1 - (a * x + c * z), b * z - a * w],
            [a * z - b * w, b * z + a * w, 1 - (a * x + b * y)],
        ]
    )


def _turn(axis: int, sin: SX, cos: SX) -> Turn:
    first, second, turn = (axis + 1) % 3, (axis + 2) % 3, ca.SX.eye(3)
    turn[first, first], turn[first, second] = cos, sin
    turn[second, first], turn[second, second] = -sin, cos
    return Turn(turn, (first, second))


def frames(s: Symbols) -> list[Frame]:
    to_world, none = body_to_world(s.attitude), ca.SX(3, 1)
    velocity, gravity = to_world.T @ (s.velocity - s.wind), -s.gravity * to_world[2, :].T
    motion = (s.angular_velocity, velocity, gravity, none, -gravity)
    found = [Frame(none, [], None, none, *motion, ca.SX.eye(3), none)]
    joints = {joint.link: k for k, joint in enumerate(s.topology.joints)}
    for index in range(1, len(s.topology.links)):
        found.append(_frame(s, index, joints.get(index), found[s.topology.links[index].parent]))
    return found


def _frame(s: Symbols, index: int, joint: int | None, parent: Frame) -> Frame:
    link, axis, turns = s.topology.links[index], ca.SX(3, 1), []
    offset, rotation = (
        s.offset[index] if link.shifted else ca.SX(3, 1),
        matrix(s.orientation[index]),
    )
    if link.rotated:
        turns.append(
            Turn(rotation.T) if link.rotated == "any" else _turn(1, rotation[0, 2], rotation[0, 0])
        )
    if joint is not None:
        along = next(k for k, part in enumerate(s.topology.joints[joint].axis) if part)
        axis[along] = sign = s.topology.joints[joint].axis[along]
        turns.append(_turn(along, sign * ca.sin(s.angle[joint]), ca.cos(s.angle[joint])))

    swing = ca.cross(parent.spin, offset)
    linear = (
        parent.linear_bias + ca.cross(parent.angular_bias, offset) + ca.cross(parent.spin, swing)
    )
    vectors = ca.horzcat(parent.spin, parent.velocity + swing, parent.gravity)
    vectors = ca.horzcat(vectors, parent.angular_bias, linear, parent.to_body.T)
    for turn in turns:
        vectors = turn.matrix @ vectors
    spin, velocity, gravity, angular, linear, axes = ca.horzsplit(vectors, [0, 1, 2, 3, 4, 5, 8])
    if joint is not None:
        angular += ca.cross(spin, axis * s.rate[joint])
        spin += axis * s.rate[joint]
    origin = parent.origin + parent.to_body @ offset
    return Frame(
        offset, turns, joint, axis, spin, velocity, gravity, angular, linear, axes.T, origin
    )


def accelerations(s: Symbols, links: list[Frame], body: SX, joints: SX) -> list[SX]:
    """What the body's and the joints' accelerations add to each link's bias."""
    found = [body]
    for form, link in zip(s.topology.links[1:], links[1:], strict=True):
        own = link.carried(found[form.parent])
        if link.joint is not None:
            own[:3] += link.axis * joints[link.joint]
        found.append(own)
    return found
