"""Copy a recording's env steps to a Minari dataset, for offline reinforcement learning."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

import flaplog
from flapenv.envs.common import spaces
from flapenv.make import build
from flaplog.files import new_folder

EPISODES_AT_ONCE = 256  # which bounds the memory
_ROOT = "MINARI_DATASETS_PATH"


def export_minari(
    path: str | os.PathLike[str], dataset_id: str, *, split: str | None = None
) -> dict[str, Any]:
    """Write a recording that has observations as the new Minari dataset `dataset_id`.

    The id has the form `namespace/name-v0`. Minari keeps its datasets in `~/.minari/datasets`, or
    under `MINARI_DATASETS_PATH`. Its `recover_environment` makes the env again, unless that had a
    task or aerodynamics of your own. `split` keeps only the "train", "val" or "test" episodes.
    """
    if not (find_spec("minari") and find_spec("h5py")):
        raise ImportError('Minari datasets need an extra: pip install "flapenv[minari]"')
    import minari
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.namespace import create_namespace, list_local_namespaces
    from minari.storage import get_dataset_path

    try:
        namespace = parse_dataset_id(dataset_id)[0]
    except (ValueError, TypeError):  # the second, if it has no version
        raise ValueError(f"a Minari id has the form name-v0, unlike {dataset_id!r}") from None
    buffers = map(_buffer, flaplog.env_steps(path, split))
    first = next(buffers, None)
    if first is None:
        raise ValueError(f"{path} has no {split or 'flown'} episode")
    folder = get_dataset_path(dataset_id)
    if folder.exists():
        raise FileExistsError(f"{folder} exists already: choose another id")
    attrs = flaplog.open(path).attrs
    observation_space, action_space = spaces(first.observations.shape[1], first.actions.shape[1])
    if namespace and namespace not in list_local_namespaces():
        create_namespace(namespace)
    # Minari writes in place, where a kill would leave a part that passes for the whole dataset.
    with new_folder(folder) as draft, TemporaryDirectory(dir=draft) as root:
        with _minari_root(root), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="minari")  # of an author and a link
            storage = minari.create_dataset_from_buffers(
                dataset_id,
                [first],
                env=_spec(attrs),
                observation_space=observation_space,
                action_space=action_space,
                algorithm_name=attrs.get("controller"),
                description=f"Flights of {attrs['vehicle']['name']} on {attrs['config']['id']}.",
                requirements=["flapenv"],
            ).storage
        while some := list(itertools.islice(buffers, EPISODES_AT_ONCE)):
            storage.update_episodes(some)
        counts = {"episodes": storage.total_episodes, "steps": storage.total_steps}
        Path(root, dataset_id, "data").rename(draft / "data")
    return {"dataset_id": dataset_id, "path": str(folder)} | {k: int(n) for k, n in counts.items()}


@contextmanager
def _minari_root(folder: str) -> Iterator[None]:
    """Have Minari keep its datasets elsewhere for a while. It takes no argument for that."""
    before = os.environ.get(_ROOT)
    os.environ[_ROOT] = folder
    try:
        yield
    finally:
        del os.environ[_ROOT]
        if before is not None:
            os.environ[_ROOT] = before


def _buffer(episode: flaplog.EnvSteps) -> Any:
    from minari.data_collector import EpisodeBuffer

    fields = episode._asdict()
    del fields["end_reason"]
    return EpisodeBuffer(**fields)


def _spec(attrs: Mapping[str, Any]) -> EnvSpec | None:
    """The spec of the recorded env, unless it cannot be made from what is stored."""
    keywords = {"vehicle": attrs["vehicle"], **attrs["config"]}
    task = keywords.pop("id")
    try:
        build(task, 1, **keywords)  # which, unlike `gym.make`, imports no stored name
    except (ValueError, OSError):
        return None
    return dataclasses.replace(gymnasium.spec(task), kwargs={"task": task, **keywords})
