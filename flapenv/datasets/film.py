"""An episode as a film."""

import importlib.util
import math
import shutil
import tempfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import uniform_filter1d
from tqdm import tqdm

import flaplog
from flapenv import checks
from flapenv.engine.mujoco.drawing import TRAIL_POINTS, Painter, Pose
from flapenv.engine.mujoco.world import World
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import new_file, refuse_existing

FRAME_RATE = 25  # a GIF's frame lasts a whole number of hundredths of a second
FRAMES_PER_BEAT = 24  # by default
TRAIL_BEATS = 60  # of the past that the trail shows
DEFAULT_FRAMES = 750  # at most: a longer episode is cut, unless `seconds` says otherwise
MAX_FRAMES = {".mp4": 100_000, ".gif": 2000}


def render(
    data: str | PathLike[str],
    out: str | PathLike[str],
    episode: int = 0,
    *,
    speed: float | None = None,
    start: float = 0.0,
    seconds: float | None = None,
    size: tuple[int, int] = (640, 480),
    vehicle: VehicleLike | None = None,
    scene: str | PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write a film of one recorded episode. It needs OpenGL.

    Args:
        data: A dataset's folder.
        out: A new .gif, or a new .mp4, which needs the `video` extra.
        episode: Its index in the dataset.
        speed: Simulated seconds to a second of film. The default shows about a wingbeat a second.
        start: The simulated second at which the film begins.
        seconds: Simulated seconds to show. The default is the rest of the episode, up to 30 s of
            film.
        size: Width and height in pixels.
        vehicle: For data that does not describe its own.
        scene: An MJCF file to draw around the vehicle.
        progress: Show a progress bar.
    """
    path, dataset = Path(out), flaplog.open(data)
    suffix = checks.one_of("file type", path.suffix.lower(), MAX_FRAMES)
    refuse_existing(path)
    if suffix == ".mp4" and not importlib.util.find_spec("imageio_ffmpeg"):
        raise ImportError('MP4 needs an extra: pip install "flapenv[video]", or write a .gif')
    if vehicle is None and "vehicle" not in dataset.attrs:
        raise ValueError(f"{data} does not describe its vehicle: give one")
    design = load_vehicle(dataset.attrs["vehicle"] if vehicle is None else vehicle)
    flight = dataset.isel(episode=checks.whole("episode", episode, 0, dataset.sizes["episode"] - 1))
    flight = flight.isel(step=slice(int(flight["length"])))
    if "time" not in flight:
        flight["time"] = "step", np.arange(flight.sizes["step"]) * dataset.attrs["sample_period"]
    last = float(flight["time"][-1])
    if checks.non_negative("start", start) > last:
        raise ValueError(f"start is {start:g} s, and the episode ends at {last:.4g} s")

    slow = FRAME_RATE / (FRAMES_PER_BEAT * design.stroke.frequency)
    speed = slow if speed is None else checks.positive("speed", speed)
    span = min(last - start, math.inf if seconds is None else checks.positive("seconds", seconds))
    count = math.floor(span * FRAME_RATE / speed + 1e-6) + 1
    count = min(count, DEFAULT_FRAMES) if seconds is None else count
    if count > MAX_FRAMES[suffix]:
        raise ValueError(
            f"{count:,} frames are over the limit of {MAX_FRAMES[suffix]:,} for {suffix}"
        )
    times = start + np.arange(count) * speed / FRAME_RATE
    poses, centres = _poses(flight, times, design)
    ground = dataset.attrs.get("config", {}).get("ground")
    world = World(ground, None if scene is None else Path(scene))
    painter = Painter(design, world, centres[:, 2].min() - 2 * design.wing.length, *size)
    frames = (
        painter.draw(pose, centre, f"{time:.3f} s, {speed:.2g}x")
        for pose, centre, time in zip(
            tqdm(poses, unit="frame", disable=not progress or None), centres, times, strict=True
        )
    )
    try:
        (_write_gif if suffix == ".gif" else _write_mp4)(path, frames, size)
    finally:
        painter.close()
    shown = {"start_s": start, "end_s": float(times[-1]), "episode_s": last}
    return {"path": str(path), "frames": count, "speed": speed, **shown}


def _poses(flight: Any, times: NDArray[Any], vehicle: Vehicle) -> tuple[list[Pose], NDArray[Any]]:
    """A body that was not logged is at rest, and a right joint mirrors the left."""
    time, form, beat = flight["time"].values, vehicle.tree.form, 1 / vehicle.stroke.frequency
    twins = form.mirror_joints()[0]
    needed = [joint.name for k, joint in enumerate(form.joints) if twins[k] >= k]
    if missing := [name for name in needed if name not in flight]:
        raise ValueError(f"a film of {vehicle.name} needs the channels {' and '.join(missing)}")

    def series(*names: str, default: Any = None, window: int = 1) -> Any:
        if not set(names) <= set(flight):
            return default
        columns = (
            uniform_filter1d(flight[n].values.astype(float), window, mode="nearest") for n in names
        )
        return np.column_stack([np.interp(times, time, column) for column in columns])

    places, origin = [f"position_{axis}" for axis in "xyz"], np.zeros((len(times), 3))
    attitude = series(*(f"attitude_{axis}" for axis in "wxyz"), default=[[1, 0, 0, 0]] * len(times))
    angles = [
        series(joint.name, default=sign * series(form.joints[twin].name, default=origin[:, :1]))
        for joint, twin, sign in zip(form.joints, *form.mirror_joints(), strict=True)
    ]
    for k in form.cranks:  # which would run backwards between two rows, once a turn
        if (name := form.joints[k].name) in flight:
            angles[k] = np.interp(times, time, np.unwrap(flight[name].values))[:, None]
    qpos = np.hstack([series(*places, default=origin), attitude, *angles])
    forces = series(*(f"force_{wing.name}_{axis}" for wing in form.wings for axis in "xyz"))
    targets = series(*(f"reference_{axis}" for axis in "xyz"))
    track = np.column_stack([flight[n].values if n in flight else 0 * time for n in places])
    stride = max(1, math.ceil(np.searchsorted(time, TRAIL_BEATS * beat) / TRAIL_POINTS))
    passed = np.searchsorted(time[::stride], times)
    poses = [
        Pose(
            q,
            None if forces is None else forces[k].reshape(-1, 3),
            None if targets is None else targets[k],
            track[::stride][: passed[k]],
        )
        for k, q in enumerate(qpos)
    ]
    # The camera ignores bobbing.
    return poses, series(*places, default=origin, window=max(1, int(np.searchsorted(time, beat))))


def _write_gif(path: Path, frames: Iterator[NDArray[np.uint8]], size: tuple[int, int]) -> None:
    first, *rest = (
        Image.fromarray(frame).quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
        for frame in frames
    )
    with new_file(path) as file:
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=1000 // FRAME_RATE, loop=0
        )


def _write_mp4(path: Path, frames: Iterator[NDArray[np.uint8]], size: tuple[int, int]) -> None:
    import imageio_ffmpeg

    if size[0] % 2 or size[1] % 2:
        raise ValueError(f"an MP4's width and height must be even, not {size}")
    # Under a name of our own, so that ffmpeg never reads the user's as an option or a protocol.
    with tempfile.TemporaryDirectory() as folder, new_file(path) as file:
        draft = Path(folder) / "film.mp4"
        encoder = imageio_ffmpeg.write_frames(str(draft), size, fps=FRAME_RATE, macro_block_size=2)
        encoder.send(None)
        try:
            for frame in frames:
                encoder.send(frame)
        finally:
            encoder.close()
        with draft.open("rb") as film:
            shutil.copyfileobj(film, file)
