"""Put your own network into the benchmark, beside the TCN and ridge regression.

python examples/own_model.py DATA.zarr OUT [WINDOWS]
"""

import sys

from torch import nn

import surrogates
from flapenv.training.benchmark import benchmark


def perceptron(shape: surrogates.Shape, width: int = 128) -> nn.Module:
    """Any module from (n, window, inputs) to (n, horizon, targets) will do."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(shape.window * shape.inputs, width),
        nn.GELU(),
        nn.Linear(width, shape.horizon * shape.targets),
        nn.Unflatten(1, (shape.horizon, shape.targets)),
    )


if __name__ == "__main__":
    data, out, *budget = sys.argv[1:]
    surrogates.register("perceptron", perceptron)
    results = benchmark(
        data,
        out,
        models=["perceptron", "tcn", "ridge"],
        horizons=[16],
        windows=int(budget[0]) if budget else 20_000,
        progress=True,
    )
    for run in results["runs"]:
        print(f"{run['model']:12}{run['task']:10}test MSE {run['test']['mse']:.4f}")
    print(f"Report: {results['report']}")
