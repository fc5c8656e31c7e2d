"""The order of one sample, and the hook by which anything else takes a part of it over.

action queue -> stroke generator -> drives -> loads -> integrator -> measurement -> row buffer
"""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Indices, Mask
from flapenv.engine.memory import Script

if TYPE_CHECKING:
    from flapenv.engine.batch import Engine

# Names in lower case are programs of `equations/flight.py`, or stand for what `Engine` defines.
ISSUE = ("NEXT_SAMPLE", "dequeue", "issue")
MOVE = (*ISSUE, "integrate", "tick", "wind")
SENSE = ("rates", "measure")
FINISH = ("goal", "clocks", "account", "judge", "advance_history", "store")
LAUNCH = ("goal", "clocks", "launch", "store")
RETRY_PARTS = 4
_LATER = ("rates", "stage_1", "rates", "stage_2", "rates", "stage_3")
_RETRY = ("IF_FLAGGED", "back_up", *("rates", "part_0", *_LATER) * RETRY_PARTS, "END_IF")


def integration(substeps: int) -> Script:
    """Of one sample. The first stage's rates are those that were measured at the last.

    The air's damping grows with speed, so a violent stroke can be stiffer than the step was sized
    for. A vehicle then takes that step again in parts, while the others stand still.
    """
    return (("rates", "stage_0", *_LATER, *_RETRY) * substeps)[1:]


class Stepper:
    """Flies a batch from Python, a sample at a time. Plug-ins and other engines override parts."""

    corrects_loads = False  # whether it adds to the blade elements, which a recording then keeps
    keeps_state = False  # whether it flies from a state of its own, and so cannot be told one

    def script(self, engine: "Engine", samples: int) -> str | None:
        """The name of a script that flies these samples, in place of `advance`, if it has one."""
        return None

    def check_start(self, names: Collection[str]) -> None:
        """Raise if a user's start for these fields would be ignored."""

    def start(self, engine: "Engine", mask: Mask) -> None:
        """Take up the masked vehicles' new state, and leave their measured fields current."""
        engine.run(("IF_RUNNING", *SENSE))

    def advance(self, engine: "Engine", samples: int) -> None:
        """Fly up to `samples` samples, each vehicle to its own `stop`."""
        for _ in range(samples):
            self.sample(engine)
            engine.run(("IF_RUNNING", *FINISH))

    def sample(self, engine: "Engine") -> None:
        engine.run((*MOVE, *SENSE))

    def sense(self, engine: "Engine") -> None:
        """Bring the measured fields up to date with a state that was written."""
        engine.run(SENSE)

    def accelerate(self, engine: "Engine") -> None:
        """Bring the accelerations up to date with the loads."""
        engine.run(("IF_RUNNING", "rates"))

    def info(self) -> dict[str, NDArray[np.floating]]:
        """One number for each vehicle under each name, for the `info` of a step."""
        return {}

    def scene_positions(self, vehicle: int) -> NDArray[np.float64]:
        """The joints of whatever else is in this vehicle's world, for pictures."""
        return np.zeros(0)

    def channels(self, names: Iterable[str]) -> Iterable[str]:
        """Those of these channels and fields that hold true values under this stepper."""
        return names

    def save(self) -> Any:
        """What it remembers outside the engine's fields."""
        return None

    def restore(self, saved: Any, sources: Indices) -> None:
        """Make vehicle n what vehicle `sources[n]` was in a `save` of this or a like stepper."""
