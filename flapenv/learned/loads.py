"""Fly with a learned load model.

It is a load plug-in like any other, but reads and writes the engine's rows itself: they are in
each wing's own axes already, and the detour through world axes would cost more than the network.
"""

import numpy as np
from numpy.typing import NDArray

from flapenv import threads
from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.batch import Engine, Stepper
from flapenv.engine.layout import LANES, WINGS, Block, get
from flapenv.engine.measure import added_mass_rates
from flapenv.engine.memory import Mask
from flapenv.jit import ONE, ZERO, inline, kernel, pointer
from flapenv.learned.origins import require_same_shape
from flapenv.vectors import Vec, apply, scale, sub
from surrogates.stepwise.loads import LoadNetwork
from surrogates.stepwise.runtime import BLOCK, Runner

SCORE = "out_of_distribution"


class LearnedLoads(Stepper):
    corrects_loads = True

    def __init__(
        self, engine: Engine, network: LoadNetwork, source: str, body: Stepper | None = None
    ) -> None:
        """`body` is another engine's rigid-body step."""
        require_same_shape(network.description, engine, source)
        self._body, self._steady = body or Stepper(), network.steady().numpy()
        self._runner = Runner(network, engine.size)
        self._worst = np.zeros(engine.size, np.float32)

    def start(self, engine: Engine, mask: Mask) -> None:
        self._body.start(engine, mask)
        arrays = self._runner.arrays
        _gather(engine.flat, arrays["inputs"], 0, engine.size)
        # Not a matrix product, whose rounding would depend on how many envs start together.
        arrays["state"][mask] = np.einsum("nsi,ij->nsj", arrays["inputs"][mask], self._steady)
        self._consult(engine)

    def sample(self, engine: Engine) -> None:
        self._body.sample(engine)
        self._consult(engine)

    def info(self) -> dict[str, NDArray[np.floating]]:
        """The highest score among the step's samples."""
        return {SCORE: self._worst}

    def scene_positions(self, vehicle: int) -> NDArray[np.float64]:
        return self._body.scene_positions(vehicle)

    def _consult(self, engine: Engine) -> None:
        blocks = self._runner.blocks
        count = min(engine.threads, blocks // 2)
        if count < 2:
            self._correct(engine.flat, 0, blocks)
        else:
            self._runner.connect()
            threads.share(lambda a, b: self._correct(engine.flat, a, b), blocks, count)
        # Measured before the accelerations change, so that the log holds the model's own answer.
        engine.run(step.LOADS | step.MEASURE)
        self._body.accelerate(engine)

    def _correct(self, flat: Block, first_block: int, last_block: int) -> None:
        inputs, state, residual, score, next_state = self._runner.arrays.values()
        for block in range(first_block, last_block):
            first, last = block * BLOCK, min((block + 1) * BLOCK, len(inputs))
            if _gather(flat, inputs, first, last):
                self._runner.run(block)
                _scatter(flat, residual, score, next_state, state, self._worst, first, last)


@inline
def _write(inputs: Block, n: int, side: int, column: int, v: Vec) -> None:
    inputs[n, side, column], inputs[n, side, column + 1], inputs[n, side, column + 2] = v


@inline
def _elements(b: Block, j: int) -> Vec:
    return sub(get(b, row.WING_LOAD + j, WINGS), get(b, row.EXTRA_WING_LOAD + j, WINGS))


@kernel
def _gather(flat: Block, inputs: Block, first: int, last: int) -> bool:
    """Fill the running vehicles' `INPUTS`. False if there are none."""
    b, anyone = pointer(flat, 0), False
    for n in range(first, last):
        at = row.origin(n)
        if not b[at + row.RUNNING]:
            continue
        anyone, density = True, b[at + row.DENSITY]
        thin = ONE / density if density > 0 else ZERO
        for side in range(2):
            j = at + side * LANES
            _write(inputs, n, side, 0, get(b, j + row.WING_VELOCITY, WINGS))
            _write(inputs, n, side, 3, get(b, j + row.WING_SPIN, WINGS))
            inputs[n, side, 6], inputs[n, side, 7] = b[j + row.ANGLES], b[j + row.ANGLES + WINGS]
            _write(inputs, n, side, 8, get(b, j + row.SEEN_MOTION, WINGS))
            _write(inputs, n, side, 11, get(b, j + row.SEEN_MOTION + 3 * WINGS, WINGS))
            added = apply(row.get_symmetric(b, j + row.ADDED_INERTIA), added_mass_rates(b, j))
            force, moment = _elements(b, j), _elements(b, j + 3 * WINGS)
            inputs[n, side, 14], inputs[n, side, 15] = thin * force[0], thin * (force[2] - added[0])
            _write(inputs, n, side, 16, scale(thin, sub(moment, (added[1], added[2], ZERO))))
    return anyone


@kernel
def _scatter(
    flat: Block,
    residual: Block,
    score: Block,
    next_state: Block,
    state: Block,
    worst: Block,
    first: int,
    last: int,
) -> None:
    b, size = pointer(flat, 0), 2 * state.shape[2]
    for n in range(first, last):
        at = row.origin(n)
        if not b[at + row.RUNNING]:
            continue
        density = b[at + row.DENSITY]
        for k in range(6):
            b[at + row.EXTRA_WING_LOAD + k * WINGS] = density * residual[n, 0, k]
            b[at + row.EXTRA_WING_LOAD + k * WINGS + LANES] = density * residual[n, 1, k]
            b[at + row.EXTRA_BODY_LOAD + k * LANES] = density * residual[n, 2, k]
        kept, new = pointer(state, n * size), pointer(next_state, n * size)
        for k in range(size):
            kept[k] = new[k]
        worst[n] = max(worst[n], score[n]) if b[at + row.SUM_COUNT] else score[n]
