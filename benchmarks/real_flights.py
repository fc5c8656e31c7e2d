"""Cross-validate the model of the Flapper's logs: each flight is forecast by a fit to the others.

python benchmarks/real_flights.py DATA.zarr
"""

import sys

import numpy as np

from surrogates.logged.logs import read_logs
from surrogates.logged.scoring import BASELINES, MEASURES, score
from surrogates.logged.training import fit_logs

logs, folds = read_logs(sys.argv[1]), []
for episode in sorted({stretch.episode for stretch in logs.stretches}):
    model = fit_logs(logs, [stretch for stretch in logs.stretches if stretch.episode != episode])
    fold = score(model, [stretch for stretch in logs.stretches if stretch.episode == episode])
    own, ridge = (each["position_error_m"]["0.5"] for each in (fold, fold["baselines"]["ridge"]))
    print(f"flight {episode}: {1000 * own:.1f} mm at 0.5 s, and ridge {1000 * ridge:.1f}")
    folds.append(fold)
for name in ("model", *BASELINES):
    for measure in MEASURES:
        errors = [list(fold["baselines"].get(name, fold)[measure].values()) for fold in folds]
        pooled = np.average(np.square(errors), 0, [fold["forecasts"] for fold in folds]) ** 0.5
        print(f"{name:18} {measure:19} at 0.1, 0.5 and 1 s:", *(f"{e:8.4f}" for e in pooled))
