"""The tensor collector and its buffers, compared with the host's on the same transitions."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from helpers import list_single_agent_algorithms, read_episodes, train
from vector_envs import Counter, FakeIsaacLab, FakeManiSkill, FakeMjlab, Structured, TensorCue, TensorVectorEnv

import unigym
from unigym.algorithms import algorithms
from unigym.buffers import batches, capacity
from unigym.buffers.returns import compute_advantages
from unigym.buffers.tensor_storage import upload_images
from unigym.core import arrays, machine
from unigym.core.errors import UnigymError, UsageError
from unigym.core.timer import PhaseTimer
from unigym.envs.gym import batches as env_batches
from unigym.experiments import builder
from unigym.settings.config import Config
from unigym.settings.layers import Layer

ON_DEVICE = {"gym": {"buffers": "device"}}


@contextmanager
def start_collector(factory, buffers, algorithm, copies=3, **settings):
    """Yield a collector and its learner, without a run directory."""
    settings |= {"algorithm": algorithm, "backend": "gym", "seed": 1, "threads": 1, "evaluation": {"episodes": 0}}
    settings |= {"gym": {"id": "test", "copies": copies, "buffers": buffers}, "capture": False}
    with builder.ExitStack() as stack:
        factory = builder.open_environment_factory(Config([Layer("test", settings)]), factory, stack)
        parts = builder._TrainerBuilder(factory, PhaseTimer(), None, stack)
        parts.start_collector()
        yield parts.collector, parts.learners["agent"]


class ToTensors(VectorWrapper):
    def reset(self, seed=None, options=None):
        options = options and {"reset_mask": options["reset_mask"].numpy()}
        return env_batches.map_leaves(torch.as_tensor, self.env.reset(seed=seed, options=options))

    def step(self, actions):
        *results, info = self.env.step(env_batches.map_leaves(torch.Tensor.numpy, actions))
        final_obs = {"final_obs": info.pop("final_obs")} if "final_obs" in info else {}
        *results, info = env_batches.map_leaves(torch.as_tensor, (*results, info))
        return *results, info | final_obs


def wrap_sync(mode, make=Counter):
    return ToTensors(SyncVectorEnv([partial(make, index) for index in range(3)], autoreset_mode=mode))


def collect_steps(factory, buffers, step_count, **settings):
    """Return the learner, the episodes and the statistics after `step_count` steps of a deterministic policy."""
    settings = {"algorithm": "dqn", "warmup": "policy", "warmup_steps": 10**6, "epsilon": 0} | settings
    with start_collector(factory, buffers, epsilon_steps=0, **settings) as (collector, learner):
        learner.get_segment_length, episodes = lambda _: 5, []
        for _ in range(step_count // 5 if buffers == "device" else step_count):
            collector.step_async()
            episodes += [row for each in collector.step_wait() for row in zip(each.slots, each.returns, each.lengths)]
        return learner, (episodes, collector.state.step_count, collector.collect_statistics())


MODES = ["NextStep", "SameStep", "Disabled"]
CASES = [(partial(TensorVectorEnv, mode=mode), {}) for mode in MODES] + [
    (partial(TensorVectorEnv, mode="NextStep"), {"memory": {"size": 4, "window": 2}, "reward_scale": 0.5}),
    (partial(TensorVectorEnv, mode="SameStep"), {"memory": {"size": 4, "window": 3}, "capacity": 64}),
    (partial(TensorVectorEnv, mode="Disabled"), {"max_step": 4}),
    (FakeIsaacLab, {}),
    (partial(FakeIsaacLab, compute_final_obs=False), {}),
    (FakeMjlab, {}),
    (FakeManiSkill, {"max_step": 4}),
    (partial(wrap_sync, "SameStep"), {}),
]


@pytest.mark.parametrize(("factory", "settings"), CASES)
def test_both_storages_give_the_same_batches(factory, settings):
    (host, expected_results), (device, results) = (
        collect_steps(factory, buffers, 30, **settings) for buffers in ("host", "device")
    )
    assert results[:2] == expected_results[:2]
    assert results[2] == pytest.approx(expected_results[2]) and len(results[0]) > 15
    assert_same_batches(host, device)


def assert_same_batches(host, device):
    storage, tensor_storage, settings = host.buffer.storage, device.buffer.storage, host.settings
    assert (storage.added_count, storage.transition_count) == (
        tensor_storage.added_count,
        tensor_storage.transition_count,
    )
    indices = np.arange(len(storage))
    is_valid = batches.is_valid_start(storage, indices, settings.window)
    assert batches.is_valid_start(tensor_storage, torch.tensor(indices), settings.window).tolist() == is_valid.tolist()
    expected, actual = (
        host.buffer.gather(indices[is_valid], 0),
        device.buffer.gather(torch.tensor(indices[is_valid]), 0),
    )
    assert expected.keys() == actual.keys()
    for name, array in expected.items():
        assert actual[name].numpy().dtype == array.dtype
        np.testing.assert_allclose(actual[name], array, rtol=1e-6, err_msg=name)
    values = np.random.default_rng(0).random(len(storage), np.float32)
    advantages = compute_advantages(tensor_storage, torch.tensor(values), 0.9, 0.8, 2)
    np.testing.assert_allclose(advantages, compute_advantages(storage, values, 0.9, 0.8, 2), rtol=1e-5)
    for learner in (host, device):
        learner.run_pretraining()
        learner.reward_normalizer.scale_by_returns(
            learner.buffer.storage, learner.buffer.storage.get_indices_since(0), 0.9
        )
    for name, tensor in host.model.algorithm.state_dict().items():
        torch.testing.assert_close(device.model.algorithm.state_dict()[name], tensor)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_nested_spaces_images_and_masks_match(mode):
    results = []
    for buffers in ("host", "device"):
        with start_collector(partial(wrap_sync, mode, Structured), buffers, "sac", warmup="no_op") as (
            collector,
            learner,
        ):
            learner.get_segment_length = lambda _: 1
            for _ in range(12):
                collector.step_async()
                collector.step_wait()
            assert collector.get_interfaces()["agent"]["uses_masks"]
            results.append(learner)
    assert_same_batches(*results)
    storage, starts = results[0].buffer.storage, np.arange(-1, 9)
    uploaded = batches.gather_decisions(upload_images(storage, torch.device("cpu")), starts, 2)[1]["obs0"]
    assert torch.equal(uploaded, torch.as_tensor(batches.gather_decisions(storage, starts, 2)[1]["obs0"]))


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [(name, {}) for name in list_single_agent_algorithms() if algorithms[name].__name__.lower() == name != "trpo"]
    + [("rainbow", {}), ("appo", {}), ("sac", {"memory": {"size": 4, "window": 2}, "attenuate_sparse_inputs": True})],
)
def test_each_iteration_reads_the_device_once(algorithm, settings, monkeypatch):
    """A meta tensor has no values, so any other read raises, as does an operation that mixes devices."""
    reads, to_numpy = [], env_batches.to_numpy

    def read_tensors(tensors):
        reads.append(step_count := len(tensors["rewards"]) * 4)
        zeros = {name: torch.zeros_like(tensor, device="cpu").numpy() for name, tensor in tensors.items()}
        return zeros | {"counts": np.array([0, step_count, step_count])}

    monkeypatch.setattr(arrays, "read_tensors", read_tensors)
    monkeypatch.setattr(machine, "choose_device", lambda name, _: torch.device(name))
    monkeypatch.setattr("unigym.envs.gym.batch_encoding.to_numpy", lambda x: to_numpy(torch.zeros(x.shape)))
    is_on_policy = "rollout" in algorithms[algorithm].Settings.model_fields
    settings = settings | ({"rollout": 32, "min_horizon": 8, "epochs": 1} if is_on_policy else {"steps_per_update": 16})
    settings |= {"warmup_steps": 8, "batch_size": 32, "hidden": [4]}
    kind = "discrete" if "discrete" in algorithms[algorithm].actions and algorithm != "sac" else "continuous"
    with start_collector(partial(TensorCue, 4, kind, "meta"), "device", algorithm, 4, **settings) as (
        collector,
        learner,
    ):
        for _ in range(2):
            collector.step_wait()
            learner.run_updates(collector.is_ready)
    assert reads == [8, 32 if is_on_policy else 128] and learner.update_count


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", partial(TensorCue, mode="NextStep"), {"rollout": 256}),
        ("ppo", partial(TensorCue, length=2), {"rollout": 256, "memory": {"size": 16, "window": 2}}),
        ("dqn", TensorCue, {"prioritized": True, "steps_per_update": 8}),
        ("sac", partial(TensorCue, kind="continuous"), {"steps_per_update": 8}),
    ],
)
def test_training_on_the_device_learns_and_resumes_on_the_host(algorithm, env, settings):
    settings = settings | {"evaluation": {"episodes": 0}, "warmup_steps": 256}
    run, summary = train(env, algorithm, gym={"copies": 16, "buffers": "device"}, total_steps=2048, **settings)
    assert summary["steps"] == 2048 and summary["environment"].keys() <= {"success"}
    assert sum(length for *_, length in read_episodes(run)) == 2048
    unigym.train(env, resume=True, gym={"buffers": "host"}, total_steps=2560)
    unigym.train(env, resume=True, total_steps=4096 if algorithm == "ppo" else 3072, **ON_DEVICE)
    assert unigym.evaluate(run, env, episodes=32).mean_return == 1


def test_a_nonfinite_observation_stops_the_run():
    class Faulty(TensorCue):
        def get_observations(self):
            return super().get_observations() / (1 - self.time[:, None])

    with pytest.raises(UnigymError, match="observation 'observation' of agent is nan after step 0"):
        train(Faulty, evaluation={"episodes": 0}, **ON_DEVICE)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "does not return tensors"),
        (TensorCue, {"frames": 2}, "the wrapper FrameStack"),
        (TensorCue, {"rewards": {"rnd": True}}, "a reward module"),
    ],
)
def test_host_features_are_named(env, settings, message):
    with pytest.raises(UsageError, match=message):
        train(env, **settings, **ON_DEVICE)


@pytest.mark.parametrize(("algorithm", "key"), [("ppo", "rollout"), ("dqn", "capacity")])
def test_a_buffer_that_does_not_fit_is_rejected_with_a_size_that_does(algorithm, key, monkeypatch):
    monkeypatch.setattr(capacity, "get_available_bytes", lambda device: 10**6 if device else 10**12)
    with pytest.raises(UsageError, match=rf"cpu has .* --set {key}=\d+") as error:
        train(TensorCue, algorithm, **{key: 10**5}, **ON_DEVICE)
    size = int(str(error.value).partition(f"{key}=")[2].split()[0])
    with start_collector(TensorCue, "device", algorithm, **{key: size}) as (_, learner):
        assert isinstance(learner.buffer.storage.reward, torch.Tensor)
