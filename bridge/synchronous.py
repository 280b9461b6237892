"""Steps a scene whose agents share one behavior and request their decisions together."""

import numpy as np

from unigym.bridge.scene import Scene
from unigym.bridge.spaces import BehaviorSpaces
from unigym.core.errors import UsageError
from unigym.core.types import Actions, Rows, Steps


class SynchronousAgents:
    """Gives each agent a fixed index, in the order of the ids. A spawned agent takes the index of a destroyed one.

    Construction plays one step, so that a scene that does not fit is usually rejected at once.

    Attributes:
        deciding: The last decision requests, in the order of the indices.
        ended: The terminal steps of each message since `send`, with the agents' indices as their slots.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.ended: list[Rows] = []
        self._message_order: np.ndarray | slice = slice(None)  # the index of each decision request in its message
        steps = scene.reset()
        self.behavior = next(name for name, step in steps.items() if step.deciding.size)
        self.count, self.spaces = steps[self.behavior].deciding.size, BehaviorSpaces(scene.specs[self.behavior])
        self._assign_indices(steps)
        self.send(self.spaces.create_default_actions(self.deciding.mask))
        while not self.receive() and self._count_ended() < self.count:
            scene.send({})

    def reset(self) -> None:
        self._assign_indices(self.scene.reset())

    def send(self, actions: Actions) -> None:
        """`actions` has one row per index."""
        self.ended = []
        self.scene.send({self.behavior: Actions(*(array[self._message_order] for array in actions))})

    def receive(self) -> bool:
        """Read one message. Return False if it has only terminal steps, and so requires an empty reply."""
        steps = self.scene.receive()
        self._check_steps(steps)
        ended, deciding = steps[self.behavior]
        if ended.size:
            self.ended.append(ended._replace(slot=self._get_indices(ended)))
        if not deciding.size:
            return False
        if new_ids := sorted(set(deciding.slot[deciding.first].tolist()).difference(self._indices)):
            destroyed_ids = sorted(self._indices.keys() - deciding.slot.tolist(), key=self._indices.__getitem__)
            self._indices |= {new: self._indices.pop(old) for new, old in zip(new_ids, destroyed_ids)}
        self._store_decisions(deciding)
        if np.count_nonzero(deciding.first) != self._count_ended():
            raise _create_mismatch_error("agents that take turns, or that leave without a terminal step")
        return True

    def _count_ended(self) -> int:
        return sum(rows.size for rows in self.ended)

    def _assign_indices(self, steps: Steps) -> None:
        self._check_steps(steps)
        deciding = steps[self.behavior].deciding
        self._indices = {agent_id: index for index, agent_id in enumerate(sorted(deciding.slot.tolist()))}
        self._store_decisions(deciding)

    def _get_indices(self, rows: Rows) -> np.ndarray:
        return np.fromiter(map(self._indices.__getitem__, rows.slot.tolist()), np.int64, rows.size)

    def _store_decisions(self, deciding: Rows) -> None:
        indices = self._get_indices(deciding)
        self._message_order = slice(None) if (indices[1:] > indices[:-1]).all() else indices
        self.deciding = deciding.take(indices.argsort()) if self._message_order is indices else deciding

    def _check_steps(self, steps: Steps) -> None:
        if len(self.scene.specs) > 1:
            raise _create_mismatch_error(f"several behaviors ({', '.join(self.scene.specs)})")
        if (count := steps[self.behavior].deciding.size) not in (0, self.count):
            raise _create_mismatch_error(
                f"agents that spawn, leave or decide at different times: {self.count} requested a decision at first, "
                f"and {count} later"
            )


def _create_mismatch_error(description: str) -> UsageError:
    return UsageError(f"The scene has {description}. Open it with unigym.make_parallel_env.")
