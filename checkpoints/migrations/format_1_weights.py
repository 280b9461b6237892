"""The keys of format 1's network weights, in format 2."""

from typing import Any

# For each built-in module: keys that identify it among a plugin's own modules, and its renamed attributes.
_RENAMES = [
    (("steps", "momentum", "power"), {"momentum": "first_moment", "power": "second_moment"}),
    (("mean.weight", "spread.weight", "logits.weight"), {"spread": "log_std_head"}),
    (("read.0.weight", "read.2.weight", "recall.weight"), {"read": "input_projection", "recall": "hidden_projection"}),
    (("spread.moments",), {"spread": "score_normalizer"}),
    (("foresee.0.weight",), {"foresee": "forward_model"}),
    (("embed.0.weight", "inverse.0.weight"), {"inverse": "inverse_model"}),
    (("predictor.0.weight", "fixed.1.0.weight"), {"fixed": "target_network"}),
    (("recurrence.read.0.weight", "recurrence.recall.weight"), {"recurrence": "lstm"}),
    (("plain.weight", "per_goal.weight"), {"plain": "linear", "per_goal": "bilinear"}),
    (("embed.weight", "embed_own.weight", "query.weight"), {"embed_own": "embed_vectors"}),
    (("hyper.embed.0.weight", "hyper.head.0.weight"), {"hyper": "hypernetwork"}),
]


def migrate_weights(weights: dict[str, Any]) -> dict[str, Any]:
    """Rename the keys of a module's `state_dict`, keeping their order."""

    def rename_part(prefix: str, part: str) -> str:
        for signature, renames in _RENAMES:
            if part in renames and all(prefix + key in weights for key in signature):
                return renames[part]
        return part

    def rename_key(key: str) -> str:
        parts = key.split(".")
        return ".".join(rename_part("".join(f"{p}." for p in parts[:index]), part) for index, part in enumerate(parts))

    return {rename_key(key): tensor for key, tensor in weights.items()}
