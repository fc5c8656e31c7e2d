"""How well `flapenv serve` keeps time and measures a link. Run it on an idle machine."""

import contextlib
import multiprocessing
import os
import tempfile
import time
import tty

import gymnasium as gym
import numpy as np

import flapenv
import flaplog
from flapenv.serving.messages import MAX_VALUES, Kind, Stream, encode

FAST = {"sample_rate": 2000, "control_rate": 500}
SLEEP_S = 0.008


def client(address, terminal, sleep, keywords):
    """Our own client over UDP. A pseudo-terminal's far end has no name, so is read directly."""
    pilot = flapenv.controller("classic", gym.make("FlapHover-v0", **keywords))
    pilot(np.ones(28, np.float32))
    pilot.reset()

    def act(observation):
        if sleep:
            time.sleep(sleep)
        return pilot(observation)

    if terminal is None:
        flapenv.connect(act, port=int(address.split(":")[1]))
        return
    stream = Stream(MAX_VALUES)
    os.write(terminal, encode(Kind.HELLO))
    while True:
        for message in stream.feed(os.read(terminal, 4096)):
            if message.kind == Kind.END:
                return
            began, action = time.perf_counter(), act(message.values.copy())
            busy_us = round(1e6 * (time.perf_counter() - began))
            os.write(terminal, encode(Kind.COMMAND, *message[1:3], busy_us, action))


def flight(out, serial, sleep, duration, **keywords):
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    fork, started = multiprocessing.get_context("fork"), []

    def ready(address):
        arguments = (address, ours if serial else None, sleep, keywords)
        started.append(fork.Process(target=client, args=arguments, daemon=True))
        started[0].start()

    link = {"serial": os.ttyname(theirs)} if serial else {"port": 0}
    result = flapenv.serve("hover", out, ready=ready, duration=duration, **link, **keywords)
    started[0].join()
    os.close(ours)
    os.close(theirs)
    if not result["commands"]:
        raise SystemExit(f"no command came before the flight ended; ignored: {result['ignored']}")
    return result


def replays(result):
    env = gym.make("FlapHover-v0", loop=f"{result['out']}/loop.toml", duration=result["duration_s"])
    with contextlib.closing(env):
        pilot, (observation, _), ended = (
            flapenv.controller("classic", env),
            env.reset(seed=0),
            False,
        )
        while not ended:
            observation, _, crashed, ended, _ = env.step(pilot(observation))
            ended |= crashed
        live = flaplog.open(f"{result['out']}/flight.zarr").isel(episode=0, step=-1)
        return env.unwrapped.state.position[0].tolist() == [live[f"position_{a}"] for a in "xyz"]


def main():
    flapenv.trim("hummingbird")  # once, for every client that is forked
    for name, serial in (("loopback", False), ("pseudo-terminal", True)):
        with tempfile.TemporaryDirectory() as scratch:
            slept = flight(f"{scratch}/slept", serial, SLEEP_S, 2.0)
            print(
                f"{name}: a client that sleeps {1000 * SLEEP_S:g} ms is measured at "
                f"{slept['round_trip_ms']['median']:.2f} ms (target: within 0.5), and by its own "
                f"clock at {slept['busy_ms']['median']:.2f}; the replay is the same flight: "
                f"{replays(slept)}"
            )
            paced = flight(f"{scratch}/paced", serial, 0, 6.0, **FAST)
            print(
                f"{name}: at 500 Hz, {paced['on_time_share']:.2%} of {paced['observations']:,} "
                f"ticks are within 0.3 ms (target: 99%); median {paced['late_ms']['median']:.3f}, "
                f"99th percentile {paced['late_ms']['p99']:.3f} ms; {paced['overruns']} overruns"
            )


if __name__ == "__main__":
    main()
