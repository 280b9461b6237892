"""The rules about the environment, on random actions and without a learner."""

from functools import partial

import faults
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import unigym
from unigym.core.types import NO_ROWS, Actions, Rows, Sensor, Spec, Step
from unigym.diagnostics.context import BehaviorContext
from unigym.diagnostics.monitor import Monitor
from unigym.diagnostics.recorder import Recorder
from unigym.diagnostics.transitions import Transitions
from unigym.settings.config import Config
from unigym.settings.layers import Layer

AGENT_COUNT = 64
SPEC = Spec((Sensor("state", "vector", (3,)),), continuous=2)


def create_context(spec=SPEC, **attributes):
    settings = Config([Layer("test", {"algorithm": "ppo"})]).get_behavior_config("agent", spec).settings
    return BehaviorContext(spec, settings, **attributes)


def create_rows(slots, obs, reward, first, terminal):
    return Rows(
        slots, (obs.astype(np.float32),), reward.astype(np.float32), first, terminal, np.ones((len(slots), 0), bool)
    )


class Particles:
    """Vectorized random walks. Actions move elements 0 and 1, and an episode terminates at random."""

    termination_rate, time_limit, is_limit_terminal = 0.05, 60, False

    def __init__(self, **overrides):
        vars(self).update(overrides)
        self.rng = np.random.default_rng(0)

    def get_force(self, state, action):
        return action

    def observe(self, state, ages):
        return state

    def compute_reward(self, state, action, terminal):
        return state[:, 0]

    def diagnose(self, step_count=70, **attributes):
        """Return the messages by code."""
        rng, recorder, slots = self.rng, Recorder(SPEC), np.arange(AGENT_COUNT)
        state, ages, reward = rng.normal(size=(AGENT_COUNT, 3)), np.zeros(AGENT_COUNT, int), np.zeros(AGENT_COUNT)
        ended = NO_ROWS
        for _ in range(step_count):
            rows = create_rows(slots, self.observe(state, ages), reward, ages == 0, ages < 0)
            action = rng.uniform(-1, 1, (AGENT_COUNT, 2)).astype(np.float32)
            recorder.add_step(Step(ended, rows))
            recorder.add_actions(rows, Actions(action, np.zeros((AGENT_COUNT, 0), np.int64)))
            previous, state, ages = state, 0.9 * state + rng.normal(0, 0.4, state.shape), ages + 1
            state[:, :2] += self.get_force(previous, action)
            is_limit = ages >= self.time_limit
            terminal = (rng.random(AGENT_COUNT) < self.termination_rate) | (is_limit & self.is_limit_terminal)
            reward, is_done = self.compute_reward(previous, action, terminal), terminal | is_limit
            ended = create_rows(slots, self.observe(state, ages), reward, ages < 0, terminal).take(is_done)
            recorder.add_episodes(np.zeros(ended.size), ages[is_done], ended.terminal)
            state[is_done], ages[is_done] = rng.normal(size=(ended.size, 3)), 0
        monitor, context = Monitor(), create_context(**attributes)
        monitor.add_recordings(context, 0, [recorder.pop_recording(int(ages.max()))])
        return {code: text for code, text in monitor.diagnose_environment(context, is_final=True).items() if text}


def replace_element(index, compute_values):
    def observe(state, ages):
        observation = state.copy()
        observation[:, index] = compute_values(state, ages)
        return observation

    return {"observe": observe}


def replace_rewards(step_reward, final_reward):
    return {"compute_reward": lambda state, action, terminal: np.where(terminal, final_reward, step_reward)}


NO_TERMINATION = {"termination_rate": 0, "time_limit": 20}
NO_FORCE = {"get_force": lambda state, action: 0}
HEALTHY = {
    "plain": {},
    "reward for survival": replace_rewards(1, 1),
    "cost until a goal that is not reached": replace_rewards(-1, -1) | NO_TERMINATION,
    "cost until a rewarded goal": replace_rewards(-0.001, 1),
    "sufficient penalty": replace_rewards(-0.1, -100),
    "sufficient bonus": replace_rewards(0.01, 10),
    "ray at its maximum": replace_element(2, lambda state, ages: np.minimum(state[:, 2], -1.5)),
    "flag": replace_element(2, lambda state, ages: state[:, 2] > 0),
    "observed deadline": replace_element(2, lambda state, ages: ages) | NO_TERMINATION | {"is_limit_terminal": True},
    "effect whose sign depends on the state": {"get_force": lambda state, action: action * np.sign(state[:, 2:])},
    "bandit": NO_FORCE | {"termination_rate": 1, "compute_reward": lambda state, action, _: action @ [1, 1]},
}
BROKEN = [
    ("constant_observation", "'state' at index 2 had the same value (7)", replace_element(2, lambda *_: 7)),
    ("duplicate_observation", "'state' at index 0, 2", replace_element(2, lambda state, _: state[:, 0])),
    ("saturated_observation", "at index 2", replace_element(2, lambda state, _: np.clip(20 * state[:, 2], -1, 1))),
    ("observation_scale", "at index 1", replace_element(1, lambda state, _: 1e5 * state[:, 1])),
    ("observation_scale", "never exceeded", {"observe": lambda state, _: 1e-8 * state}),
    ("constant_reward", "rewards were 0", replace_rewards(0, 0)),
    ("constant_reward", "rewards were 1", replace_rewards(1, 1) | NO_TERMINATION),
    ("reward_outlier", "up to 50,000", replace_rewards(1, 5e4) | {"termination_rate": 0.002}),
    ("reward_favors_termination", "going on is worth -100", replace_rewards(-1, -1)),
    ("reward_favors_stalling", "a bonus of 10", replace_rewards(1, 10)),
    ("ineffective_action", "of continuous action 1 was", {"get_force": lambda state, action: action * [1, 0]}),
    ("ineffective_action", "action 0, continuous action 1", NO_FORCE),
    ("one_step_episodes", "ended their episode", {"termination_rate": 1}),
    ("time_limit_as_termination", "after 30 decisions", {"time_limit": 30, "is_limit_terminal": True}),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_environment_has_no_finding(name):
    assert Particles(**HEALTHY[name]).diagnose() == {}


@pytest.mark.parametrize(("code", "evidence", "overrides"), BROKEN, ids=[case[0] for case in BROKEN])
def test_fault_has_only_its_finding(code, evidence, overrides):
    findings = Particles(**overrides).diagnose()
    assert list(findings) == [code]
    assert evidence in findings[code]


def test_open_episodes_are_reported_only_beyond_a_declared_time_limit():
    particles = Particles(termination_rate=0, time_limit=10**9)
    assert particles.diagnose(time_limit=1000) == {}
    assert "Max Step" in particles.diagnose(time_limit=50, is_unity=True)["no_episode_end"]


def test_constant_reward_is_undecided_while_the_first_episodes_are_open():
    assert Particles(termination_rate=0, time_limit=100, **replace_rewards(1, 1)).diagnose() == {}


def test_one_unused_action_may_be_a_message_to_another_agent():
    assert Particles(get_force=lambda state, action: action * [1, 0]).diagnose(is_multi_agent=True) == {}


def test_transitions_link_each_agents_own_rows():
    spec = Spec((Sensor("state", "vector", (1,)),), continuous=1)
    recorder = Recorder(spec)

    def create_step_rows(*entries):
        slots, values, first = map(np.array, zip(*entries))
        return create_rows(slots, values[:, None], 10 * values, first, np.ones(len(slots), bool))

    # Slot 1 ends an episode, and slot 0 is reset without ending one.
    steps = [
        Step(NO_ROWS, create_step_rows((0, 1, True), (1, 2, True))),
        Step(NO_ROWS, create_step_rows((1, 3, False))),
        Step(create_step_rows((1, 4, False)), create_step_rows((1, 5, True), (0, 6, False))),
        Step(NO_ROWS, create_step_rows((0, 7, True), (1, 8, False))),
    ]
    for step in steps:
        recorder.add_step(step)
        recorder.add_actions(step.deciding, Actions(-step.deciding.obs[0], np.zeros((step.deciding.size, 0), int)))
    recording = recorder.pop_recording(0)
    sample = Transitions.from_segments(recording.segments)
    assert sample.features[0].ravel().tolist() == (-sample.continuous).ravel().tolist() == [1, 2, 3, 5]
    assert sample.next_features[0].ravel().tolist() == (sample.reward / 10).tolist() == [6, 3, 4, 8]
    assert (sample.ages.tolist(), sample.ended.tolist()) == ([0, 0, 1, 0], [False, False, True, False])
    assert sorted(recording.rewards) == [30, 40, 60, 80]


class Camera(gymnasium.Env):
    """One bright pixel, which the action moves, in an image that is rendered every `period` steps."""

    observation_space, action_space = spaces.Box(0, 255, (16, 16, 1), np.uint8), spaces.Discrete(2)

    def __init__(self, period=1, speed=1):
        self.period, self.speed = period, speed

    def render_image(self):
        if self.age % self.period == 0:
            self.image = np.zeros((16, 16, 1), np.uint8)
            self.image[self.age % 16, self.column % 16] = 255
        return self.image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.column = 0, int(self.np_random.integers(16))
        return self.render_image(), {}

    def step(self, action):
        self.age, self.column = self.age + 1, self.column + self.speed * (2 * action - 1)
        return self.render_image(), float(self.age % 16 == 5), False, self.age == 30, {}


def make_pendulum_without_velocity():
    env = gymnasium.make("Pendulum-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda state: state[:2], spaces.Box(-1, 1, (2,)))


def make_faulty(name, **options):
    return getattr(faults, name)(gymnasium.make("CartPole-v1"), **options)


@pytest.mark.parametrize(
    ("make_env", "codes"),
    [
        (Camera, []),
        (make_pendulum_without_velocity, []),
        (partial(Camera, period=3), ["stale_observation"]),
        (partial(Camera, speed=0), ["ineffective_action"]),
        (partial(make_faulty, "StaleObservation", probability=0.5), ["stale_observation"]),
        (partial(make_faulty, "DelayedObservation", delay=1), ["stale_observation"]),
        (partial(make_faulty, "EmptyMask", probability=0.1), ["empty_action_mask"]),
        (partial(make_faulty, "ReplacedSeed", fixed_seed=None), ["seed_ignored"]),
        (partial(make_faulty, "ReplacedSeed", fixed_seed=3), ["seed_ignored"]),
    ],
)
def test_check_finds_the_fault_and_writes_nothing(make_env, codes, tmp_path, monkeypatch):
    monkeypatch.setattr("unigym.experiments.check._NO_OP_DECISIONS_PER_AGENT", 10)
    monkeypatch.setattr("unigym.experiments.check._RANDOM_SECONDS", 600)
    assert [finding["code"] for finding in unigym.check(make_env, seed=1)] == codes
    assert not list(tmp_path.iterdir())
