"""Whether a model's calls of several samples give the forces at each, or only their means.

A wing that strikes its stop makes a spike of force, which such a call can miss and still fly well.
"""

from flapenv.evaluation import metrics
from flapenv.evaluation.dynamics import recorded_flights
from flapenv.evaluation.feedback import trained_pairings
from flapenv.learned.kinds import open_model
from flapenv.truth import truth_of
from surrogates.stepwise.dynamics import DynamicsModel

LEAST_R2 = 0.95  # of `cz_total`, for the forces to be offered: our choice


def settle_forces(made: DynamicsModel) -> dict[str, float | bool | None]:
    """Let a model offer its forces only if they are right, and return the figures."""
    if all(stride.span == 1 for stride in made.description.strides):
        return {}
    about = made.description
    made.description = about.model_copy(update={"forces_inside": True})  # to be compared
    r2 = _force_r2(made)
    offered = r2 is not None and r2 >= LEAST_R2
    made.description = about.model_copy(update={"forces_inside": offered})
    return {"force_r2": r2, "forces_inside": offered}


def _force_r2(made: DynamicsModel) -> float | None:
    """The R2 of `cz_total` in the flights that `evaluate` plots, if they can be flown."""
    model = open_model("surrogate", made)
    truth = truth_of(model)
    if truth is None:
        return None
    pairings = trained_pairings(model, truth)
    pairing = next(each for each in pairings if each.shared["action"] == "wingbeat")
    episodes = recorded_flights(pairing)
    if not episodes["truth"]:
        return None
    return metrics.errors(metrics.responses(episodes))["surrogate"]["cz_total"]["r2"]


def force_words(r2: float | None) -> str:
    found = "could not be checked" if r2 is None else f"have an R2 of {r2:.2f}, under {LEAST_R2}"
    return (
        f'Under "wingbeat" actions it gives only the mean forces of a step, since those of each '
        f"sample {found}."
    )
