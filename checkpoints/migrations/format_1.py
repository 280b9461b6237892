"""From checkpoint format 1 to format 2."""

from typing import Any

from unigym.checkpoints.migrations.format_1_environment import migrate_environment_state
from unigym.checkpoints.migrations.format_1_weights import migrate_weights

State = dict[str, Any]

_STORAGE_KEYS = {
    "total": "added_count",
    "closed": "transition_count",
    "busiest": "max_agent_count",
    "open": "pending_indices",
    "newest": "last_indices",
}
_COLUMN_KEYS = {"team row": "team_row_index", "seat": "member_index"}
_EVALUATION_KEYS = {
    "longest": "max_training_length",
    "due": "next_step",
    "done_at": "last_step",
    "recent": "recent_returns",
}
_LEARNER_KEYS = {
    "updates": "update_count",
    "paid": "scheduled_step_count",
    "scaled": "normalized_row_count",
    "noticed": "observed_row_count",
}
_ENTROPY_KEYS = {"informed": "has_seen_reward", "first_entropy": "initial_entropy", "restoring": "is_active"}


def _rename_keys(state: State, renames: dict[str, str]) -> State:
    return {renames.get(key, key): value for key, value in state.items()}


def migrate_format_1(old: State) -> State:
    new = {key: old[key] for key in ("behavior", "algorithm", "spec", "settings", "steps", "updates", "trained")}
    new |= {"weights": migrate_weights(old["weights"]), "interface": {"spaces": old["spaces"]}}
    new |= {"score": old.get("score"), "team": _migrate_team(old["team"]) if "team" in old else None}
    new["curriculum"] = _migrate_curriculum(old["lessons"])
    if "run" in old:
        agent, sums = old["agent"], old["run"]["tallies"].get(old["behavior"])
        reward_transform = [old["settings"][key] for key in ("reward_scale", "reward_clip")]
        new["learner_state"] = _migrate_agent(agent) | {"reward_transform": reward_transform}
        new["agent_state"] = None if sums is None else {"recurrent_state": agent["carried"], "episodes": {"sums": sums}}
        new |= {"trainer_state": _migrate_run(old["run"]), "saved_behaviors": old["together"]}
    return new


def _migrate_curriculum(old: State) -> State:
    """A smoothed return without a value was 0, and returns always included the group reward."""
    return {
        "lesson_indices": old["places"],
        "smoothed_returns": {name: value or None for name, value in old["smoothed"].items()},
        "resample_count": old["draws"],
        "returns": [[behavior, True, returns] for behavior, returns in old["returns"]],
    }


def _migrate_evaluation(old: State) -> State:
    new = _rename_keys(old, _EVALUATION_KEYS)
    scores = {name: [mean, 0, 0] for name, mean in new["scores"].items()}  # their episodes were not counted
    return new | {"scores": scores, "max_step": None, "spent_step_count": 0, "variances": {}, "success_rate": None}


def _migrate_run(old: State) -> State:
    callbacks = {
        "MetricsCallback": {"next_step": old["log_at"]},
        "EvaluationCallback": _migrate_evaluation(old["evaluation"]),
        "LoggingCallback": old["journal"],
    }
    if self_play := old["self_play"]:
        pools = {name: _migrate_pool(pool) for name, pool in self_play["pools"].items()}
        callbacks["SelfPlayCallback"] = {
            "team_change_count": self_play["turn"],
            "pools": pools,
            "rng": self_play["random"],
        }
    return {
        "episode_count": old["episodes"],
        "phase_seconds": old["time"],
        "rng_states": old["random"],
        "environment": migrate_environment_state(old["environment"]),
        "callbacks": callbacks,
    }


def _migrate_pool(old: State) -> State:
    snapshots = [version | {"weights": migrate_weights(version["weights"])} for version in old["versions"]]
    return {"rating": old["rating"], "snapshots": snapshots, "snapshot_step": old["saved_at"]}


def _migrate_team(old: State) -> State:
    new = {"roles": old["roles"], "state_size": old["state"], "weights": migrate_weights(old["weights"])}
    if "agent" in old:
        new |= {"behaviors": old["members"], "member_counts": old["seats"], "learner": _migrate_agent(old["agent"])}
    return new


def _migrate_agent(old: State) -> State:
    new = {"progress": {"step_count": old["steps"], "warmup_end_step": old["warmed_at"]}, "rng": old["random"]}
    if "squad" in old:
        return new | {"team": old["squad"] and _migrate_team(old["squad"])}
    new |= _rename_keys(old["learner"], _LEARNER_KEYS)
    storage = new.pop("store")
    new["buffer"] = storage and {"storage": _migrate_storage(storage)}
    new["objectives"] = _migrate_objectives(new.pop("aids"))
    new["visit_counter"] = {"is_enabled": False, "row_count": 0}
    if "drift" in new:
        new["entropy_recovery"] = _rename_keys(new.pop("drift"), _ENTROPY_KEYS)
        new["buffer"]["has_whole_windows"], new["learning_rate_factor"] = False, 1
    else:
        new["clipped_row_count"] = 0
    if "ranking" in new:
        new["buffer"]["sampler"] = _rename_keys(new.pop("ranking"), {"ranked": "seen_count", "highest": "max_priority"})
    return new


def _migrate_storage(old: State) -> State:
    return _rename_keys(old, _STORAGE_KEYS) | {"columns": _rename_keys(old["columns"], _COLUMN_KEYS)}


def _migrate_objectives(old: State) -> State:
    if "roles" in old:
        return {"roles": list(map(_migrate_objectives, old["roles"]))}
    new = {"demos": old["demos"]} if "demos" in old else {}
    new["reward_modules"] = {name: migrate_weights(weights) for name, weights in old["shaping"].items()}
    if "cloner" in old:
        new["cloning"] = migrate_weights(old["cloner"])
    if "store" in old:
        new |= {"storage": _migrate_storage(old["store"]), "is_pretrained": old["primed"]}
    return new
