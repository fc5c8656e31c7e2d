"""Each use of chance has its own stream from an episode's seed, so no option disturbs another."""

NEXT_EPISODE, START, GOAL, WIND, VEHICLE, SENSOR_BIAS, SENSOR_NOISE, PROGRAM, LOOP = range(9)
EXPLORATION, THROW, PLANE, CHARGE, OWN_START = range(20, 25)
UNCERTAINTY = 40
