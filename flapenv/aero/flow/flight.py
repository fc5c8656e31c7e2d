"""The flows of a batch in flight, a sample at a time."""

import copy

import numpy as np

from flapenv.aero.flow.poses import loads_of, poses_of
from flapenv.aero.flow.solver import Flow, FlowSolver
from flapenv.aero.gusts import FeltWind
from flapenv.aero.protocol import Loads, Motion
from flapenv.arrays import Floats, Indices, Mask
from flapenv.kernels.threads import share


class BatchFlows:
    """Each vehicle's flow, and what turns its mean loads over a sample into loads at its end."""

    def __init__(self, solver: FlowSolver, motion: Motion, relaxation: Floats | float) -> None:
        size = len(motion.active)
        self.solver = solver
        self.flows: list[Flow | None] = [None] * size
        self._relaxation = np.broadcast_to(relaxation, size)
        self._gusts = FeltWind(motion)
        self._blade_loads = np.zeros(_stacked(motion.blade_element).shape)  # at the last sample
        self._residual = np.zeros(self._blade_loads.shape)

    def reset(self, mask: Mask) -> None:
        for vehicle in np.flatnonzero(mask):
            self.flows[vehicle] = None

    def select(self, envs: Indices) -> None:
        self.flows = [copy.deepcopy(self.flows[env]) for env in envs]
        self._relaxation = self._relaxation[envs]
        self._blade_loads = self._blade_loads[envs]
        self._residual = self._residual[envs]
        self._gusts.select(envs)

    def __call__(self, motion: Motion, threads: int) -> Loads:
        started = np.array([flow is not None for flow in self.flows])
        means = _stacked(loads_of(motion, self._advance(motion, started, threads)))

        # The solver gives means over the sample that has passed. What they add to the blade
        # elements' own means is taken to hold at its end.
        blade_loads = _stacked(motion.blade_element)
        going = motion.active & started
        blade_means = (self._blade_loads + blade_loads) / 2
        if motion.missed_mean is not None:
            blade_means += _stacked(motion.missed_mean)
        residual = (means - blade_means)[going]
        taken = self._relaxation[going, None, None, None]
        self._residual[going] += taken * (residual - self._residual[going])
        self._residual[motion.active & ~started] = 0
        self._blade_loads[motion.active] = blade_loads[motion.active]
        force, moment = (blade_loads + self._residual).swapaxes(0, 1)
        return Loads(force[:, :-1], moment[:, :-1], force[:, -1], moment[:, -1])

    def _advance(self, motion: Motion, started: Mask, threads: int) -> Floats:
        """The panels' mean loads, as `FlowSolver.advance` gives them, for the whole batch."""
        solver = self.solver
        poses = poses_of(motion, self._gusts(motion, started), solver.layout.cell)
        viscosity = np.broadcast_to(motion.kinematic_viscosity, len(started))
        means = np.zeros((*poses.panels.shape[:2], 2, 3))
        active = np.flatnonzero(motion.active)
        paired = 2 * len(active) <= threads
        waiting = iter(active.tolist())  # whichever thread is free takes the next

        def work(first: int, last: int) -> None:
            for vehicle in waiting:
                flow = self.flows[vehicle]
                pose = poses.at(vehicle)
                if flow is None:
                    self.flows[vehicle] = solver.start(pose, float(motion.density[vehicle]))
                else:
                    means[vehicle] = solver.advance(
                        flow, pose, motion.dt, viscosity[vehicle], 2 if paired else 1
                    )

        share(work, len(active), max(min(threads, len(active)), 1))
        return means


def _stacked(loads: Loads) -> Floats:
    """(n, 2, wings + 1, 3): forces and then moments, of the wings and then of the tail."""
    force = np.concatenate([loads.wing_force, loads.tail_force[:, None]], axis=1)
    moment = np.concatenate([loads.wing_moment, loads.tail_moment[:, None]], axis=1)
    return np.stack([force, moment], axis=1, dtype=np.float64)
