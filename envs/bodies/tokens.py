"""Encoding of a body's state as one token per limb, and the mapping from token actions to actuators."""

from typing import Any

import numpy as np
from gymnasium import spaces

from unigym.core.errors import UsageError
from unigym.envs.bodies.body import JOINT_FEATURE_COUNT, LIMB_FEATURE_COUNT, Body

_MOTION_SIZE = 18  # position (3), rotation matrix (9), angular and linear velocity (6)
_LIMB_SIZE, _JOINT_SIZE = _MOTION_SIZE + LIMB_FEATURE_COUNT, 2 + JOINT_FEATURE_COUNT


def build_token_spaces(max_limbs: int, max_joints: int) -> tuple[spaces.Dict, spaces.Box]:
    """Return the observation space and the action space."""
    subspaces: dict[str, spaces.Space] = {
        "action_mask": spaces.MultiBinary(max_limbs * max_joints),
        "limbs": spaces.Box(-np.inf, np.inf, (max_limbs, _LIMB_SIZE + max_joints * _JOINT_SIZE)),
        "root": spaces.Box(-np.inf, np.inf, (_MOTION_SIZE - 2,)),
    }
    return spaces.Dict(subspaces), spaces.Box(-1, 1, (max_limbs, max_joints))


class BodyTokenizer:
    """Index maps from MuJoCo's arrays to tokens, zero-padded to `max_limbs` limbs of `max_joints` joints."""

    def __init__(self, body: Body, max_limbs: int, max_joints: int) -> None:
        if body.limb_count > max_limbs or body.max_joints_per_limb > max_joints:
            raise UsageError(
                f"{body.path} is too large: it has {body.limb_count} limbs and up to {body.max_joints_per_limb} joints "
                f"per limb, but the limits are {max_limbs} and {max_joints}. Train with "
                f"gym.kwargs.limbs={max(body.limb_count, max_limbs)} and "
                f"gym.kwargs.joints={max(body.max_joints_per_limb, max_joints)}."
            )
        self.body = body
        self.static_features = np.zeros((max_limbs, _LIMB_SIZE + max_joints * _JOINT_SIZE), np.float32)
        self.static_features[: body.limb_count, _MOTION_SIZE:_LIMB_SIZE] = body.limb_features
        self.position_indices = (
            body.joint_limb_indices * self.static_features.shape[1]
            + _LIMB_SIZE
            + body.joint_local_indices * _JOINT_SIZE
        )
        self.velocity_indices = self.position_indices + 1
        self.static_features.put(self.position_indices[:, None] + np.arange(2, _JOINT_SIZE), body.joint_features)
        self.action_indices = (body.joint_limb_indices * max_joints + body.joint_local_indices)[
            body.actuator_joint_indices
        ]
        self.mask = np.zeros(max_limbs * max_joints, np.int8)
        self.mask[self.action_indices] = 1

    def encode_state(self, data: Any) -> dict[str, np.ndarray]:
        body, tokens = self.body, self.static_features.copy()
        origin = data.xpos[body.root_id]
        motion = data.xipos[body.limb_slice] - origin, data.xmat[body.limb_slice], data.cvel[body.limb_slice]
        np.concatenate(motion, 1, out=tokens[: body.limb_count, :_MOTION_SIZE])
        tokens.put(self.position_indices, data.qpos[body.qpos_indices])
        tokens.put(self.velocity_indices, data.qvel[body.qvel_indices])
        root = tokens[0, 2:_MOTION_SIZE].copy()
        root[0] = origin[2] - body.floor_height
        return {"action_mask": self.mask.copy(), "limbs": tokens, "root": root}
