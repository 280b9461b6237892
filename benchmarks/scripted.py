"""Hand-written policies for two particle tasks, as baselines. Each maps all observations to all actions."""

from itertools import permutations

import numpy as np

PUSHES = 0.5 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
LOOKAHEAD_SECONDS = 0.1  # seconds; the best of those tried, from 0.1 to 0.4


def select_push(velocity, goal, others=()):
    """Return the push that brings the agent nearest to the goal after the lookahead, without a collision."""
    next_position = 0.1 * velocity + LOOKAHEAD_SECONDS * (0.75 * velocity + PUSHES)
    cost = np.linalg.norm(goal - next_position, axis=1)
    for other in others:
        cost += 0.1 * (np.linalg.norm(other - next_position, axis=1) < 0.32)
    return int(cost.argmin())


def act_spread(observations):
    """Assign landmarks to agents so that the sum of distances is minimal."""
    observation = np.array(list(observations.values()))
    agents, landmarks = np.arange(3), observation[:, 4:10].reshape(3, 3, 2)
    distances = np.linalg.norm(landmarks, axis=2)
    assignment = min(permutations(agents), key=lambda order: distances[agents, order].sum())
    next_position = observation[:, 2:4] + (0.1 + 0.75 * LOOKAHEAD_SECONDS) * observation[:, :2]
    return {
        name: select_push(
            observation[i, :2], landmarks[i, assignment[i]], np.delete(next_position, i, 0) - observation[i, 2:4]
        )
        for i, name in enumerate(observations)
    }


def act_speaker_listener(observations):
    observation = observations["listener_0"]
    message, landmarks = observation[8:], observation[2:8].reshape(3, 2)
    goal = message @ landmarks if message.any() else landmarks.mean(0)
    return {"speaker_0": int(observations["speaker_0"].argmax()), "listener_0": select_push(observation[:2], goal)}


def compute_score(env, policy, episodes):
    """Return the mean return per agent. With no policy, actions are random."""
    total = 0.0
    for episode in range(episodes):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            actions = policy(observations) if policy else {name: env.action_space(name).sample() for name in env.agents}
            observations, rewards, *_ = env.step(actions)
            total += np.mean(list(rewards.values()))
    return total / episodes
