"""How much radio delay does a hovering hawkmoth stand, with and without the predictor?"""

import flapenv

study = {
    "task": "FlapHover-v0",
    "seeds": 10,
    "env": {"vehicle": "hawkmoth", "duration": 2.0, "sensors": True},
    "loop": {"sensor_delay_ms": 2, "compute": {"time_ms": 1}},
    "controllers": {
        "classic": {"source": "classic", "options": {"gain": 0.3}},
        "predicted": {"source": "classic", "predictor": True},
    },
    "sweep": {"delay_ms": [0, 30, 60]},
}
result = flapenv.timing_study(study)
print(result["delay_margin_ms"], f"See {result['out']}/timing.html")
