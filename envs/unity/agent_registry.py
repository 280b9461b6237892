"""Maps a player's ever-increasing agent ids to small, reusable slot indices."""

import numpy as np

from unigym.core.types import NO_ROWS, Rows, Step, TeamInfo
from unigym.envs.unity.decoder import Records

MIN_GENERATION_SIZE = 10_000


class SlotAllocator:
    """The slots of one behavior, shared by all players."""

    def __init__(self) -> None:
        self.free_slots: list[int] = []
        self.agent_ids: dict[int, int] = {}  # of each slot's latest agent

    def allocate_slot(self, agent_id: int) -> int:
        slot = self.free_slots.pop() if self.free_slots else len(self.agent_ids)
        self.agent_ids[slot] = agent_id
        return slot


class AgentRegistry:
    """The active agents of one behavior in one player.

    Some agents disappear without a terminal step. The least recently seen ids are therefore evicted, a generation at a
    time, which adds no cost to a typical step.
    """

    def __init__(self, allocator: SlotAllocator, area_size: int | str | None = None, group_namespace: int = 0) -> None:
        """`group_namespace` must differ between players and resets, because Unity's group ids do not."""
        self._allocator, self._area_size, self._group_namespace = allocator, area_size, group_namespace
        self._recent_slots: dict[int, int] = {}
        self._older_slots: dict[int, int] = {}
        self._generation_size = MIN_GENERATION_SIZE

    def build_step(self, records: Records) -> Step:
        """Assign slots to `records`, and split them into terminal steps and decision steps."""
        if records.team or self._area_size:
            records = records._replace(team=self._assign_groups(records))
        ids, obs, reward, done, terminal, mask, team = records
        if done is None:
            slots, first = self._assign_slots(ids)
            return Step(NO_ROWS, Rows(slots, obs, reward, first, terminal, mask, team))
        # Terminal steps are handled first: an id can end one episode and start the next in the same message.
        done_rows = done.nonzero()[0].tolist()
        released = {row: slot for row in done_rows if (slot := self._release_slot(ids[row])) is not None}
        released_slots = np.array([*released.values()], np.int64)
        ended = _select_rows(records, np.array([*released]), released_slots, np.zeros(len(released), bool))
        if len(done_rows) == len(ids):
            return Step(ended, NO_ROWS)
        decision_rows = (~done).nonzero()[0]
        slots, first = self._assign_slots([ids[row] for row in decision_rows.tolist()])
        return Step(ended, _select_rows(records, decision_rows, slots, first))

    def release_all_slots(self) -> None:
        self._allocator.free_slots += sorted([*self._recent_slots.values(), *self._older_slots.values()], reverse=True)
        self._recent_slots, self._older_slots = {}, {}

    def _assign_groups(self, records: Records) -> TeamInfo:
        team = records.team or TeamInfo.create_ungrouped(len(records.ids))
        group = team.group
        if isinstance(self._area_size, int):
            group = np.array(records.ids) // self._area_size + 1
        elif self._area_size == "all":
            group = np.ones_like(group)
        return team._replace(group=np.where(group, group + (self._group_namespace << 32), 0))

    def _assign_slots(self, ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return each agent's slot, and whether it starts an episode."""
        slots = list(map(self._recent_slots.get, ids))
        first = np.zeros(len(ids), bool)
        if None in slots:
            if len(set(ids)) < len(ids):
                raise ValueError("an agent id requested two decisions in one message")
            for row in [row for row, slot in enumerate(slots) if slot is None]:
                slot = self._older_slots.pop(ids[row], None)
                if slot is None:
                    slot, first[row] = self._allocator.allocate_slot(ids[row]), True
                slots[row] = self._recent_slots[ids[row]] = slot
            self._generation_size = max(self._generation_size, 4 * len(ids))
            if len(self._recent_slots) > self._generation_size:
                self._allocator.free_slots += self._older_slots.values()
                self._recent_slots, self._older_slots = {}, self._recent_slots
        return np.array(slots, np.int64), first

    def _release_slot(self, agent_id: int) -> int | None:
        slot = (self._recent_slots if agent_id in self._recent_slots else self._older_slots).pop(agent_id, None)
        if slot is not None:
            self._allocator.free_slots.append(slot)
        return slot


def _select_rows(records: Records, indices: np.ndarray, slots: np.ndarray, first: np.ndarray) -> Rows:
    if not len(indices):
        return NO_ROWS
    obs = tuple([array.take(indices, 0) for array in records.obs])
    team = records.team and TeamInfo(*[array[indices] for array in records.team])
    return Rows(slots, obs, records.reward[indices], first, records.terminal[indices], records.mask[indices], team)
