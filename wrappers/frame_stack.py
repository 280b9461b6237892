"""Frame stacking along each sensor's last axis."""

from dataclasses import replace

import numpy as np

from unigym.core.environment import Environment
from unigym.core.types import Rows, Spec, Step, grow_for_slots
from unigym.wrappers.base import Wrapper


def push_frame(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return a copy of `stack` without its oldest frame and with `frame` appended, along the last axis."""
    pushed = np.empty_like(stack)
    # Shifting the flat array is a single block copy. The values that cross pixel boundaries are overwritten next.
    pushed.reshape(-1)[: -frame.shape[-1]] = stack.reshape(-1)[frame.shape[-1] :]
    pushed[..., -frame.shape[-1] :] = frame
    return pushed


def stack_spec(spec: Spec, frame_count: int) -> Spec:
    """Return `spec` with `frame_count` observations stacked along each sensor's last axis."""
    sensors = tuple(
        replace(sensor, shape=(*sensor.shape[:-1], sensor.shape[-1] * frame_count), frames=frame_count)
        for sensor in spec.sensors
    )
    return replace(spec, sensors=sensors)


class FrameStack(Wrapper):
    """Stacks each agent's last `frame_count` observations, oldest first, zero-padded at the start of an episode."""

    def __init__(self, env: Environment, frame_count: int) -> None:
        super().__init__(env)
        self.frame_count = frame_count

    def transform_spec(self, spec: Spec) -> Spec:
        return stack_spec(spec, self.frame_count)

    def transform_step(self, behavior: str, step: Step) -> Step:
        return Step(*(self._stack_rows(behavior, rows) if rows.size else rows for rows in step))

    def transform_restored_step(self, behavior: str, step: Step) -> Step:
        rows = step.deciding
        obs = tuple(self.slot_states[f"{behavior} {index}"][rows.slot] for index in range(len(rows.obs)))
        return Step(step.ended, rows._replace(obs=obs))

    def _stack_rows(self, behavior: str, rows: Rows) -> Rows:
        stacks = []
        for index, frame in enumerate(rows.obs):
            key = f"{behavior} {index}"
            if key not in self.slot_states:
                shape = 1, *frame.shape[1:-1], frame.shape[-1] * self.frame_count
                self.slot_states[key] = np.zeros(shape, frame.dtype)
            history = self.slot_states[key] = grow_for_slots(self.slot_states[key], rows.slot)
            history[rows.slot[rows.first]] = 0
            stacks.append(push_frame(history[rows.slot], frame) if frame.size else history[rows.slot])
            history[rows.slot] = stacks[-1]
        return rows._replace(obs=tuple(stacks))
