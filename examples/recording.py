"""Record a faster stroke than the nominal one, and read the episode back."""

import gymnasium as gym
import numpy as np

import flapenv
import flaplog

env = flapenv.Record(gym.make("FlapKAD-v0", action="wingbeat"), "faster.zarr")
action = np.zeros(11)
action[env.unwrapped.action_names.index("frequency")] = 0.5
env.reset(seed=0)
while not any(env.step(action)[2:4]):
    pass
env.close()

flight = flaplog.open("faster.zarr").isel(episode=0)
climb, power = flight.position_z[-1].item(), flight.servo_power.where(flight.valid).mean().item()
print(f"In {flight.length.item()} rows it climbed {climb:.2f} m, on {power:.1f} W.")
