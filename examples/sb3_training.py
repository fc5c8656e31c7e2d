"""Learn to hover with your own Stable-Baselines3 code. Needs `pip install "flapenv[rl]"`.

python examples/sb3_training.py [STEPS]

`flapenv rl train hover` learns sooner, and saves a policy that holds no pickle.
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from flapenv.rl import make_sb3_env


def main(steps=1_000_000):
    env = VecNormalize(make_sb3_env("FlapHover-v0", num_envs=128, duration=3.0), gamma=0.97)
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=32,
        batch_size=512,
        n_epochs=4,
        gamma=0.97,
        gae_lambda=0.85,
        learning_rate=lambda remaining: 2e-3 * max(remaining, 0),
        policy_kwargs={"log_std_init": -1.2},
        seed=0,
        device="cpu",
    )
    model.learn(steps)

    # The policy is only valid with the normalisation that it was trained under.
    held_out = VecNormalize(make_sb3_env("FlapHover-v0", 32, seed=10**6), training=False)
    held_out.obs_rms = env.obs_rms
    returns, lengths = evaluate_policy(model, held_out, 32, return_episode_rewards=True)
    survived = sum(length == 680 for length in lengths)
    print(f"{survived} of 32 episodes lasted 10 s. Mean return: {sum(returns) / 32:.0f} of 680.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
