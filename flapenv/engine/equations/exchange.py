"""What MuJoCo lacks, in its own coordinates: the air's and the drives' forces, added mass,
and rigid linkages.

Its velocities are the body's in world axes, the body's spin in body axes, then the joints'.
"""

import casadi as ca

from flapenv.engine.equations.drives import joint_torques, linkages
from flapenv.engine.equations.dynamics import immersion
from flapenv.engine.equations.kinematics import accelerations, body_to_world, frames
from flapenv.engine.equations.loads import added_mass, air_loads, entrained_bias
from flapenv.engine.equations.symbols import Symbols, symmetric
from flapenv.engine.kernels import Kernels


def kernels(s: Symbols) -> Kernels:
    links, rates = frames(s), ca.SX.sym("rates", 6 + len(s.topology.joints))
    body = ca.vertcat(rates[3:6], body_to_world(s.attitude).T @ rates[:3])
    jacobians = [ca.jacobian(link, rates) for link in accelerations(s, links, body, rates[6:])]
    loads, entrained = air_loads(s, links).on_links, ca.SX(rates.numel(), rates.numel())
    for k, jacobian in enumerate(jacobians):
        fluid, lifted = immersion(s, k, links[k])
        loads[k] += lifted
        entrained += symmetric(jacobian.T @ (fluid @ jacobian))
    for k, wing in enumerate(s.topology.wings):
        added, jacobian = added_mass(s, k), jacobians[wing.link]
        loads[wing.link] -= added @ entrained_bias(links[wing.link])
        entrained += symmetric(jacobian.T @ (added @ jacobian))
    forces = ca.vertcat(ca.SX(6, 1), *joint_torques(s))
    forces += sum(jacobian.T @ load for jacobian, load in zip(jacobians, loads, strict=True))
    state = [s.position, s.attitude, s.angle, s.velocity, s.angular_velocity, s.rate]
    solved = ca.vertsplit(s.solved, [0, 3, 6, rates.numel()])
    names = ("acceleration", "angular_acceleration", "joint_acceleration")
    ties = [(linkage.ratio, linkage.bias) for linkage in linkages(s).values()]
    return {
        "offer": {"offered": [s.running, state, forces, ca.vec(entrained), ties]},
        "accept": dict(zip(names, solved, strict=True)),
    }
