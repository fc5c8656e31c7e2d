"""Vortex-lattice collection on one and on two one-thread workers, as whole processes."""

import tempfile

from commands import CLI, process

EPISODES = 320


def measure():
    with tempfile.TemporaryDirectory() as folder:

        def seconds(episodes, workers):
            options = f"--aero vortex-lattice --episodes {episodes} --workers {workers}".split()
            return process(*CLI, "collect", f"{folder}/{episodes}-{workers}.zarr", *options)[0]

        seconds(1, 1)  # compiles
        one, two = seconds(EPISODES, 1), seconds(EPISODES, 2)
    return {"one worker s": one, "two workers s": two, "two over one": one / two}


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<48}{value:.4g}")
