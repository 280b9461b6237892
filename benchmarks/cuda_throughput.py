"""PPO on 4,096 tensor environments on a GPU, against a hand-written loop of two CUDA graphs with equal settings.

python benchmarks/cuda_throughput.py
"""

import tempfile
import time
from functools import partial

import torch
from tensor_envs import TensorCartPole
from torch import nn

import unigym

ENV_COUNT, HORIZON, WIDTH, BATCH_SIZE, EPOCHS, SEED = 4096, 32, 256, 32768, 4, 101
GAMMA, GAE_LAMBDA, LEARNING_RATE, CLIP, ENTROPY_WEIGHT, VALUE_WEIGHT = 0.99, 0.95, 1e-3, 0.2, 0.01, 0.5
WARMUP_ITERATIONS, ITERATIONS, ROLLOUT = 10, 100, ENV_COUNT * HORIZON


def build_network(output_size):
    layers = nn.Linear(4, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, output_size)
    return nn.Sequential(*layers).cuda()


def capture_graph(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def time_graph_loop():
    """One graph holds a whole rollout, with the simulator and the advantages, and the other an update."""
    env, actor, critic = TensorCartPole(ENV_COUNT, "cuda"), build_network(2), build_network(1)
    env.generator, parameters = None, [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, capturable=True, fused=True)
    observations = torch.zeros(HORIZON, ENV_COUNT, 4, device="cuda")
    actions, log_probs, rewards, dones, advantages, targets = torch.zeros(6, HORIZON, ENV_COUNT, device="cuda")
    indices = torch.arange(BATCH_SIZE, device="cuda")

    @torch.no_grad()
    def collect_rollout():
        for step in range(HORIZON):
            observations[step] = env.state
            logits = actor(env.state).log_softmax(1)
            action = (logits - torch.empty_like(logits).exponential_().log()).argmax(1)
            actions[step], log_probs[step] = action, logits.gather(1, action[:, None])[:, 0]
            _, rewards[step], is_terminated, is_truncated, _ = env.step(action)
            dones[step] = is_terminated | is_truncated
        values, advantage = critic(torch.cat([observations, env.state[None]]))[..., 0], 0
        for step in reversed(range(HORIZON)):
            discount = GAMMA * (1 - dones[step])
            error = rewards[step] + discount * values[step + 1] - values[step]
            advantages[step] = advantage = error + discount * GAE_LAMBDA * advantage
        targets.copy_(advantages + values[:-1])
        advantages.copy_((advantages - advantages.mean()) / (advantages.std() + 1e-8))

    def run_update():
        columns = observations, actions, log_probs, advantages, targets
        inputs, action, old_log_prob, advantage, target = (column.flatten(0, 1)[indices] for column in columns)
        logits = actor(inputs).log_softmax(1)
        ratio = (logits.gather(1, action.long()[:, None])[:, 0] - old_log_prob).exp()
        objective = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        entropy = -(logits.exp() * logits).sum(1)
        loss = VALUE_WEIGHT * (critic(inputs)[:, 0] - target).square() - objective - ENTROPY_WEIGHT * entropy
        optimizer.zero_grad()
        loss.mean().backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()

    replay_rollout, replay_update = capture_graph(collect_rollout), capture_graph(run_update)
    for iteration in range(WARMUP_ITERATIONS + ITERATIONS):
        if iteration == WARMUP_ITERATIONS:
            torch.cuda.synchronize()
            start_time = time.perf_counter()
        replay_rollout()
        for part in (part for _ in range(EPOCHS) for part in torch.randperm(ROLLOUT, device="cuda").split(BATCH_SIZE)):
            indices.copy_(part)
            replay_update()
    torch.cuda.synchronize()
    return ITERATIONS * ROLLOUT / (time.perf_counter() - start_time)


class Stopwatch(unigym.Callback):
    next_step = WARMUP_ITERATIONS * ROLLOUT

    def __init__(self):
        self.readings = []

    def on_step(self, state):
        self.readings.append((state.step_count, time.perf_counter()))
        self.next_step += ITERATIONS * ROLLOUT
        if len(self.readings) == 2:
            state.request_stop()


def time_unigym():
    settings = {"rollout": ROLLOUT, "batch_size": BATCH_SIZE, "epochs": EPOCHS, "hidden": [WIDTH, WIDTH], "clip": CLIP}
    settings |= {"gamma": GAMMA, "gae_lambda": GAE_LAMBDA, "learning_rate": LEARNING_RATE, "warmup_steps": 0}
    settings |= {"entropy_weight": ENTROPY_WEIGHT, "value_weight": VALUE_WEIGHT, "gym": {"copies": ENV_COUNT}}
    settings |= {"target_kl": None, "evaluation": {"episodes": 0}, "seed": SEED, "total_steps": 10**9, "quiet": True}
    env = partial(TensorCartPole, device="cuda", is_captured=True)
    with tempfile.TemporaryDirectory() as directory:
        _, summary = unigym.train(env, callbacks=[stopwatch := Stopwatch()], base_dir=directory, **settings)
    (start_step, start_time), (end_step, end_time) = stopwatch.readings
    return (end_step - start_step) / (end_time - start_time), summary["time"]


if __name__ == "__main__":
    for precision in ("highest", "high"):
        torch.set_float32_matmul_precision(precision)
        reference, (rate, phases) = time_graph_loop(), time_unigym()
        print(f"{precision}: graph loop {reference:,.0f}, unigym {rate:,.0f} steps/s, {rate / reference:.0%}; {phases}")
