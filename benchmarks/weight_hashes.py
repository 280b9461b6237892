"""Hash the final weights and episode returns of small seeded runs, to verify that a refactoring changes no result.

Usage:
  weight_hashes.py [--output FILE] [--compare FILE] [-k PATTERN]

Options:
  --output FILE   Write the hashes as JSON.
  --compare FILE  Exit with status 1 if a hash differs from that of an earlier --output.
  -k PATTERN      Run only the cases whose names match this regular expression.

Hashes are comparable only on one machine with the same library versions. Unity is not covered: updates overlap with
the player's steps, so its runs are not deterministic.
"""

import contextlib
import hashlib
import io
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from docopt import docopt
from gymnasium import spaces

import unigym

STEP_COUNT = 192
ACTION_SPACES = {
    "discrete": spaces.Discrete(3),
    "continuous": spaces.Box(-2, 2, (2,)),
    "hybrid": spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(3)]),
}
OBSERVATION_SPACES = {
    "vector": spaces.Box(-1, 1, (3,)),
    "image": spaces.Box(0, 255, (20, 20, 3), np.uint8),
    "tokens": spaces.Box(-1, 1, (2, 3)),
}


class RandomTask(gymnasium.Env):
    """Random observations, a reward that depends on the action, and episodes that terminate or are truncated."""

    def __init__(self, actions="discrete", observations="vector", masked=False):
        self.action_space, self.observation_space = ACTION_SPACES[actions], OBSERVATION_SPACES[observations]
        self.masked = masked

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.remaining_steps, self.scale = int(self.np_random.integers(5, 12)), (options or {}).get("scale", 1)
        return self.sample_observation()

    def step(self, action):
        flat_action = spaces.flatten(self.action_space, action)
        reward = self.scale * float(np.cos(flat_action @ np.arange(1, flat_action.size + 1) + self.observation.flat[0]))
        self.remaining_steps -= 1
        done, is_truncation = self.remaining_steps == 0, self.np_random.random() < 0.5
        observation, info = self.sample_observation()
        return observation, reward, done and not is_truncation, done and is_truncation, info

    def sample_observation(self):
        space = self.observation_space
        self.observation = self.np_random.uniform(space.low, space.high).astype(space.dtype)
        return self.observation, {"action_mask": np.arange(3) != self.np_random.integers(3)} if self.masked else {}


class ParallelTask:
    """A parallel PettingZoo environment with one `RandomTask` per agent."""

    possible_agents = ("agent_0", "agent_1")

    def __init__(self, **kwargs):
        self.tasks = {agent: RandomTask(**kwargs) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.tasks[agent].observation_space

    def action_space(self, agent):
        return self.tasks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = np.random.default_rng(seed).integers(2**31, size=len(self.agents)).tolist()
        results = {agent: self.tasks[agent].reset(seed) for agent, seed in zip(self.agents, seeds)}
        return tuple({agent: result[index] for agent, result in results.items()} for index in range(2))

    def step(self, actions):
        results = {agent: self.tasks[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not any(result[2:4])]
        return tuple({agent: result[index] for agent, result in results.items()} for index in range(5))


def on_gym(gym: dict | None = None, **kwargs: Any) -> dict:
    return {"backend": "gym", "gym": {"id": "weight_hashes:RandomTask", "copies": 2, "kwargs": kwargs} | (gym or {})}


def on_pettingzoo(environment_id: str = "weight_hashes:ParallelTask", **kwargs: Any) -> dict:
    return on_gym({"id": environment_id}, **kwargs) | {"backend": "pettingzoo"}


def build_cases() -> dict[str, dict]:
    """Return the keyword arguments of `unigym.train` by case name. A name starts with the algorithm's."""
    common = {"seed": 1, "threads": 1, "device": "cpu", "presets": False, "total_steps": STEP_COUNT}
    common |= {"hidden": [8], "batch_size": 16, "encoder_size": 8, "evaluation": {"episodes": 2}}
    on_policy = common | {"rollout": 64, "epochs": 2, "warmup_steps": 8}
    off_policy = common | {"capacity": 150, "steps_per_update": 8, "warmup_steps": 48}
    discrete, continuous, hybrid = (on_gym(actions=actions) for actions in ACTION_SPACES)
    offline = common | hybrid | {"total_steps": 12}
    memory = {"memory": {"size": 8, "window": 4}}
    demo = {"demo": "expert", "demo_episodes": 6}
    module = {"hidden": [8], "batch_size": 16, "every": 2}
    self_play = {"self_play": {"save_steps": 32, "swap_steps": 16, "team_change": 64}}
    lessons = [{"value": 1, "until": {"threshold": -100, "episodes": 4}}, {"value": 2}]
    tokens = {"sensors": {"observation": {"kind": "entities"}}}
    groups = {
        "pg a2c ppo appo trpo": on_policy | hybrid,
        "dqn ddqn dddqn c51 rainbow qrdqn": off_policy | discrete,
        "dpg ddpg td3 sac sac_no_v sac_v tqc": off_policy | hybrid,
        "bc cql td3_bc": offline | demo,
        "dqfd": off_policy | discrete | demo | {"pretrain": 4},
        "sqil": off_policy | hybrid | demo,
        "gail": off_policy | hybrid | demo | {"rewards": {"gail": module}},
        "trex": on_policy | hybrid | demo | {"rewards": {"trex": module | {"pretrain": 4}}},
        "icm": on_policy | hybrid | {"rewards": {"icm": module}},
        "rnd": on_policy | hybrid | {"rewards": {"rnd": module}},
        "ngu": off_policy | discrete | memory | {"rewards": {"ngu": module}},
        "ma_ppo poca": on_policy | on_pettingzoo(actions="hybrid"),
        "ma_dpg ma_ddpg ma_td3": off_policy | on_pettingzoo(actions="continuous"),
        "vdn qmix": off_policy | on_pettingzoo(masked=True),
        "ppo-subprocess": on_policy | on_gym({"processes": 2}),
        "ppo-parallel": on_policy | on_pettingzoo(),
        "ppo-turns-self_play": on_policy | on_pettingzoo("classic/tictactoe-v3") | self_play,
        "poca-self_play": on_policy | on_pettingzoo() | self_play,
        "poca-memory-rnd": on_policy | on_pettingzoo() | memory | {"rewards": {"rnd": module}},
        "ppo-memory": on_policy | continuous | memory,
        "sac-memory-prioritized": off_policy | continuous | memory | {"prioritized": {}},
        "ppo-image": on_policy | on_gym(observations="image"),
        "dqn-image-frames": off_policy | on_gym(observations="image") | {"frames": 2},
        "ppo-masks": on_policy | on_gym(masked=True),
        "sac-masks dqn-masks": off_policy | on_gym(masked=True),
        "td3-noisy": off_policy | continuous | {"noisy": True},
        "ppo-transformer": on_policy
        | on_gym(tokens, actions="continuous", observations="tokens")
        | {"transformer": {}},
        "ppo-cloning": on_policy | hybrid | demo | {"cloning": {"warm_start": 4}},
        "ppo-curriculum": on_policy | discrete | {"parameters": {"scale": {"lessons": lessons}}},
        "ppo-resume": on_policy | hybrid,
        "sac-resume": off_policy | hybrid | {"prioritized": {}},
        "qmix-resume": off_policy | on_pettingzoo(),
        "ppo-eager": on_policy | hybrid | {"capture": False},
        "sac-eager": off_policy | hybrid | {"capture": False},
    }
    return {
        name: settings | {"algorithm": name.partition("-")[0]}
        for names, settings in groups.items()
        for name in names.split()
    }


def train_case(name: str, cases: dict[str, dict]) -> Path:
    settings = cases[name]
    if "demo" in settings:
        expert_name = f"expert-{settings['gym']['kwargs']['actions']}"
        expert_settings = cases["ppo-eager"] | {"gym": settings["gym"], "total_steps": 64, "name": expert_name}
        expert = next(Path("runs").glob(f"*/*/{expert_name}"), None) or unigym.train(**expert_settings).folder
        settings = settings | {"demo": expert}
    run_directory = unigym.train(name=name, **settings).folder
    if name.endswith("-resume"):
        unigym.train(name=name, resume=True, total_steps=2 * STEP_COUNT)
    return run_directory


def iterate_tensors(value: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """Yield each tensor in nested dicts and lists, with its path of keys."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_tensors(item, (*path, key))
    elif hasattr(value, "numpy"):
        yield path, value


def compute_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def hash_run(run_directory: Path) -> dict[str, str]:
    """Hash the tensors under every key named "weights", in state-dict order and without their names."""
    # Imported here, since the environment's subprocesses import this module.
    import openpyxl
    import torch

    step_count = json.loads((run_directory / "summary.json").read_bytes())["steps"]
    state_dicts: dict[tuple, bytes] = {}
    for checkpoint_path in run_directory.glob(f"*/checkpoint-{step_count}.pt"):
        for path, tensor in iterate_tensors(torch.load(checkpoint_path, weights_only=True), (checkpoint_path,)):
            if "weights" in path:
                key = path[: path.index("weights")]
                state_dicts[key] = state_dicts.get(key, b"") + tensor.numpy().tobytes()
    if not state_dicts:
        raise ValueError(f"{run_directory} has no checkpoint with weights at step {step_count}.")
    rows = list(openpyxl.load_workbook(run_directory / "log.xlsx")["episodes"].values)
    returns = [row[rows[0].index("return")] for row in rows[1:]]
    return {
        "weights": compute_hash(b"".join(sorted(set(state_dicts.values())))),  # a checkpoint may hold duplicates
        "returns": compute_hash(np.array(returns, np.float64).tobytes()),
    }


def main() -> int:
    options = docopt(__doc__)
    expected = json.loads(Path(options["--compare"]).read_bytes()) if options["--compare"] else None
    cases, hashes, mismatch_count = build_cases(), {}, 0
    names = [name for name in cases if re.search(options["-k"] or "", name)]
    if not names:
        sys.exit(f"-k {options['-k']} matches none of: {', '.join(cases)}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, contextlib.chdir(directory):
        for name in names:
            with contextlib.redirect_stdout(io.StringIO()):
                hashes[name] = hash_run(train_case(name, cases))
            is_mismatch = expected is not None and expected.get(name) != hashes[name]
            mismatch_count += is_mismatch
            note = f"MISMATCH: expected {expected.get(name)}" if is_mismatch else ""
            print(f"{name:<24}", *hashes[name].values(), note, flush=True)
    if options["--output"]:
        Path(options["--output"]).write_text(json.dumps(hashes, indent=1) + "\n")
    if expected is not None:
        print(f"{mismatch_count} of {len(names)} cases differ from {options['--compare']}.")
    return int(mismatch_count > 0)


if __name__ == "__main__":
    sys.exit(main())
