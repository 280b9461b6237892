"""The environment state of checkpoint format 1."""

from typing import Any

_SHARD_KEYS = {
    "episodes": "episode_indices",
    "carried": "carried_over",
    "began": "start_steps",
    "past": "action_history",
    "seen": "observation_checksums",
}


def migrate_environment_state(state: Any) -> Any:
    """Rename the keys of wrappers and of Gymnasium shards. The state of any other backend is returned unchanged."""
    if isinstance(state, dict) and state.keys() == {"inner", "tables"}:
        slot_states = {key.replace(" centres", " centers"): array for key, array in state["tables"].items()}
        return {"env": migrate_environment_state(state["inner"]), "slot_states": slot_states}
    if isinstance(state, list) and all(isinstance(item, dict) and _SHARD_KEYS.keys() <= item.keys() for item in state):
        return [{_SHARD_KEYS.get(key, key): value for key, value in shard.items()} for shard in state]
    return state
