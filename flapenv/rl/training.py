"""Train a policy within a budget, with validation, logs and checkpoints on the way."""

import contextlib
import json
import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from torch import Tensor
from tqdm import tqdm

from flapenv import checks, naming
from flapenv.control.flying import VALIDATION_SEEDS, fly
from flapenv.learned.policy import PolicyController
from flapenv.make import TaskLike, build, find_task, task_id
from flapenv.rl.learner import Learner
from flapenv.rl.recipes import recipe_for
from flapenv.rl.run import STATE, Run, open_run
from flapenv.rl.short_horizon import ShortHorizon, refuse_unused
from flaplog.files import lock, refuse_occupied
from surrogates.torch_state import torch_state

VALIDATIONS, VALIDATION_EPISODES = 6, 32
SAVE_EVERY_SECONDS = 30.0
_LOGGED = ("success_rate", "survival_rate", "return", "rms_error", "energy_j")


def train(
    task: TaskLike,
    out: str | PathLike[str],
    *,
    algorithm: str | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    recipe: Mapping[str, Any] | None = None,
    resume: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Train from scratch into the new folder `out`, which `flapenv.controller` then loads.

    `task` is a built-in one's name, or your own `flapenv.Task`, as a class or as `module:name`.
    It ends after `seconds` or `steps`, whichever comes first, or else after the recipe's steps.
    `recipe` changes fields of the task's `Recipe`, and `keywords` are those of `gym.make`.
    `resume` spends the rest of an interrupted run's budget. Its settings need not be given again,
    except for an object of your own such as `aero`, and may not differ.
    """
    folder, keywords = Path(out), naming.given_keywords(keywords)
    kind, called = find_task(task_id(task))
    earlier, tensors = open_run(folder) if resume else (None, None)
    if earlier is None:
        if (folder / STATE).exists():
            raise FileExistsError(f"{out} holds a run already: resume it, or choose a new folder")
        refuse_occupied(folder)
    else:
        if earlier.task.rpartition(":")[2] != called.rpartition(":")[2]:
            raise ValueError(f"the run in {out} trains {earlier.task}, not {called}")
        if earlier.finished:
            raise ValueError(f"the run in {out} has spent its budget: there is nothing to resume")
        settings, keywords = earlier.recipe, earlier.keywords | keywords
        settings = settings.replace(algorithm=algorithm or settings.algorithm)
        seconds = earlier.budget_seconds if seconds is None else seconds
        steps = earlier.budget_steps if steps is None else steps
        seed = earlier.seed if seed is None else seed
    for name in ("surrogate", "scene"):  # so that the policy can be evaluated from anywhere
        if keywords.get(name) and Path(keywords[name]).exists():
            keywords[name] = Path(keywords[name]).absolute()
    core = build(kind, 1, **keywords)
    if earlier is None:
        settings = recipe_for(core.task, algorithm or "ppo")
        steps = settings.replace(**recipe or {}).steps if steps is seconds is None else steps
    stored = {"vehicle": core.engine.vehicles[0].model_dump(), **core.config}
    run = Run(
        task=stored.pop("id"),
        keywords=json.loads(json.dumps(stored)),
        recipe=settings.replace(**recipe or {}),
        seed=checks.whole("seed", seed or 0, 0, 2**32 - 1),
        budget_seconds=None if seconds is None else checks.positive("seconds", seconds),
        budget_steps=None if steps is None else checks.whole("steps", steps, 1, 2**53),
    )
    if run.recipe.algorithm == "bptt":
        refuse_unused(recipe or {})
    if earlier is not None:
        then, now = earlier.settings(), run.settings()
        if changed := [name for name in now if now[name] != then.get(name)]:
            raise ValueError(f"the run in {out} began with another {changed[0]}: leave it out")
    # These networks are too small to share: Torch's threads would only hinder the env's.
    with torch_state(threads=1):
        return _Session(folder, earlier or run, kind, keywords).finish(tensors, progress)


class _Session:
    def __init__(self, folder: Path, run: Run, task: TaskLike, keywords: dict[str, Any]) -> None:
        self._folder, self._run, self._logger = folder, run, Logger(None, [])
        self._arena = build(task, VALIDATION_EPISODES, **keywords)
        core = build(task, run.recipe.num_envs, **keywords)
        self._learner: Learner | ShortHorizon
        if run.recipe.algorithm == "bptt":
            self._learner = ShortHorizon(core, run.recipe, run.seed)
        else:
            self._learner = Learner(core, run.recipe, run.seed, self._logger)

    def finish(self, tensors: dict[str, Tensor] | None, progress: bool) -> dict[str, Any]:
        folder, run = self._folder, self._run
        if tensors is not None:
            self._learner.restore(tensors, run.steps)
        with contextlib.ExitStack() as stack:
            folder.mkdir(parents=True, exist_ok=True)
            held = lock(folder / ".lock", f"another process is training in {folder}")
            stack.callback(held.release)
            run.save(
                folder, self._learner.state()
            )  # first, so that whatever follows can be resumed
            self._logger.output_formats = [TensorBoardOutputFormat(str(folder / "tensorboard"))]
            stack.callback(self._logger.close)
            layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
            shown = {"bar_format": layout, "leave": False, "disable": None if progress else True}
            bar = stack.enter_context(tqdm(desc=run.task, total=100, **shown))  # type: ignore[call-overload]
            try:
                self._learn(bar)
            finally:  # on Ctrl-C too
                run.save(folder, self._learner.state())
        spent = run.model_dump(include={"task", "seed", "steps", "seconds", "cpu_seconds"})
        scores = {"validation": run.best(), "validations": run.validations}
        return {"policy": str(folder), "algorithm": run.recipe.algorithm, **spent, **scores}

    def _learn(self, bar: "tqdm[Any]") -> None:
        run, learner, logger = self._run, self._learner, self._logger
        # Loading the compiled simulator is not training, and could eat a short budget whole.
        self._arena.reset(self._arena.everyone)
        self._arena.step(np.zeros((VALIDATION_EPISODES, len(self._arena.engine.action_names))))
        wall, cpu = time.perf_counter() - run.seconds, time.process_time() - run.cpu_seconds
        saved, validating = run.seconds, 0.0

        def lap() -> float:
            before, run.seconds = run.seconds, time.perf_counter() - wall
            run.steps, run.cpu_seconds = learner.steps, time.process_time() - cpu
            return run.seconds - before

        while not run.finished:
            stage = int(VALIDATIONS * run.share())
            learner.advance(run.share())
            # Another round and the last validation must both fit in the budget.
            last = run.share(1.5 * (lap() + validating)) == 1
            logger.record("rollout/reward_per_step", learner.recent_return())
            if last or stage < int(VALIDATIONS * run.share()):
                scores = self._validate()
                validating = lap()
                for name in scores.keys() & _LOGGED:
                    logger.record(f"validation/{name}", scores[name])
                shown = f"success {scores['success_rate']:.0%}, return {scores['return']:.4g}"
                bar.set_postfix_str(shown)
            logger.dump(run.steps)
            bar.update(int(100 * run.share()) - bar.n)
            run.finished = last
            if run.seconds - saved > SAVE_EVERY_SECONDS:
                run.save(self._folder, learner.state())
                saved = run.seconds

    def _validate(self) -> dict[str, float]:
        network = self._learner.policy()
        pilot = PolicyController(self._arena, network, str(self._folder))
        scores = fly(self._arena, pilot, VALIDATION_SEEDS).summary()
        self._run.keep(self._folder, network, scores)
        return scores
