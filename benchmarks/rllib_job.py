"""RLlib's APPO on CartPole-v1, with the settings of its own example. Runs under the peer's Python.

Usage: rllib_job.py SEED TIMEOUT LAUNCHED COPIES
"""

import importlib.util
import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from tasks import BENCHMARK_DIRECTORY, EPISODE_COUNT


def evaluate_policy(algorithm, seed: int) -> float:
    module = algorithm.get_module()
    module.set_state(algorithm.learner_group.get_weights()["default_policy"])
    copies = gymnasium.make_vec("CartPole-v1", EPISODE_COUNT)
    observations, returns, is_active = copies.reset(seed=seed)[0], np.zeros(EPISODE_COUNT), np.ones(EPISODE_COUNT, bool)
    while is_active.any():
        logits = module.forward_inference({"obs": torch.from_numpy(observations)})["action_dist_inputs"]
        observations, rewards, terminated, truncated, _ = copies.step(logits.argmax(1).numpy())
        returns += rewards * is_active
        is_active &= ~(terminated | truncated)
    return float(returns.mean())


def train_to_target(seed: int, timeout: float, launch_time: float, copies: int) -> dict:
    config = APPOConfig().environment("CartPole-v1").debugging(seed=seed).reporting(min_time_s_per_iteration=1)
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=copies)
    # In this process, as unigym's is. One of its own would open a PyTorch process group, which Ray does not confine.
    config.learners(num_learners=0)
    config.training(circular_buffer_iterations_per_batch=2, vf_loss_coeff=0.05, entropy_coeff=0)
    algorithm = config.rl_module(model_config=DefaultModelConfig(vf_share_layers=True)).build_algo()
    start_up, evaluation_seconds = time.time() - launch_time, 0.0
    while True:
        steps = int(algorithm.train().get("env_runners", {}).get("num_env_steps_sampled_lifetime", 0))
        seconds, start_time = time.time() - launch_time - evaluation_seconds, time.time()
        reached = evaluate_policy(algorithm, seed + steps) >= 475
        evaluation_seconds += time.time() - start_time
        if reached or seconds > timeout:
            return {"seconds": seconds, "start_up": start_up, "steps": steps, "reached": reached}


if __name__ == "__main__":
    # Ray is started as unigym starts it, on loopback. The peer's Python does not have unigym installed.
    package = importlib.util.spec_from_file_location("unigym", BENCHMARK_DIRECTORY.parent / "__init__.py")
    sys.modules["unigym"] = importlib.util.module_from_spec(package)
    from unigym.parallel.ray_cluster import connect_to_ray

    with connect_to_ray("local", 3):
        Path("outcome.json").write_text(json.dumps(train_to_target(*map(json.loads, sys.argv[1:]))))
