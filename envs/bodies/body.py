"""Loading of a MuJoCo model as a tree of limbs."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from unigym.core.errors import UsageError

try:
    import mujoco
except ImportError:
    raise UsageError("The bodies environment requires MuJoCo: pip install mujoco") from None

LIMB_FEATURE_COUNT, JOINT_FEATURE_COUNT = 12, 8
_SCALAR_JOINT_TYPES = [int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)]
_FLOOR_GEOM_TYPES = [int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD)]
_FULL_CONTACT_MASK = 2**31 - 1


class Body:
    """Immutable model data. The limbs are the bodies of the actuated kinematic tree, parents first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        spec = mujoco.MjSpec.from_file(str(path))
        model = spec.compile()
        self.root_id = self._find_root(model)
        self.limb_count = int((model.body_rootid == self.root_id).sum())
        self.limb_slice = slice(self.root_id, self.root_id + self.limb_count)
        rest_data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, rest_data)
        min_height = _compute_min_height(model, rest_data, self.root_id)
        is_floor = np.isin(model.geom_type, _FLOOR_GEOM_TYPES)
        self.floor_height = rest_data.geom_xpos[is_floor, 2].max() if is_floor.any() else min(min_height, 0)
        if not is_floor.any():
            spec.worldbody.add_geom(
                type=_FLOOR_GEOM_TYPES[0],
                size=[0, 0, 1],
                pos=[0, 0, self.floor_height],
                condim=3,
                conaffinity=_FULL_CONTACT_MASK,
            )
            model = spec.compile()
        self.model = model
        self.rest_height = rest_data.xpos[self.root_id, 2] - min_height
        self.up_vector = rest_data.xmat[self.root_id, 6:].copy()  # in the root's frame

        # The root's joints attach it to the world, and are excluded unless they are actuated.
        actuated_joints, joint_body_ids = model.actuator_trnid[:, 0], model.jnt_bodyid
        is_internal = (model.body_rootid[joint_body_ids] == self.root_id) & (joint_body_ids != self.root_id)
        joints = np.union1d(np.flatnonzero(is_internal & np.isin(model.jnt_type, _SCALAR_JOINT_TYPES)), actuated_joints)
        limb_indices = self.joint_limb_indices = joint_body_ids[joints] - self.root_id
        self.joint_local_indices = np.arange(len(joints)) - np.searchsorted(limb_indices, limb_indices)
        self.max_joints_per_limb = int(self.joint_local_indices.max()) + 1
        # MuJoCo's 32-bit addresses would be converted at every use as an index.
        self.qpos_indices = model.jnt_qposadr[joints].astype(np.intp)
        self.qvel_indices = model.jnt_dofadr[joints].astype(np.intp)
        self.actuator_joint_indices = np.searchsorted(joints, actuated_joints)
        low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
        self.control_offset, self.control_scale = (high + low) / 2, (high - low) / 2
        self.limb_features = self._compute_limb_features(rest_data)
        self.joint_features = self._compute_joint_features(rest_data, joints)

    def _find_root(self, model: Any) -> int:
        actuated_joints = model.actuator_trnid[:, 0]
        if not model.nu:
            raise ValueError("it has no actuators")
        has_joint_transmissions = not model.actuator_trntype.any()
        if not (has_joint_transmissions and np.isin(model.jnt_type[actuated_joints], _SCALAR_JOINT_TYPES).all()):
            raise ValueError("every actuator must drive a hinge or slide joint")
        if len(set(actuated_joints)) < model.nu:
            raise ValueError("a joint has more than one actuator")
        root, *other_roots = set(model.body_rootid[model.jnt_bodyid[actuated_joints]].tolist())
        if other_roots:
            raise ValueError("its actuators belong to several separate bodies")
        if not model.body_jntnum[root]:
            raise ValueError("its root body is fixed to the world. Add a <freejoint/> to it")
        return root

    def _compute_limb_features(self, rest_data: Any) -> np.ndarray:
        """The tokens are unordered, so the features also encode each limb's position in the tree."""
        model, limbs = self.model, self.limb_slice
        parents = np.maximum(model.body_parentid[limbs] - self.root_id, 0)
        depth = np.zeros(self.limb_count)
        for limb in range(1, self.limb_count):
            depth[limb] = depth[parents[limb]] + 1
        child_counts, mass = np.bincount(parents[1:], minlength=self.limb_count), model.body_mass[limbs]
        radii = np.sqrt(model.body_inertia[limbs] / np.maximum(mass, 1e-9)[:, None])
        origin, center = rest_data.xpos[limbs], rest_data.xipos[limbs]
        # Depth starts at 1, since an all-zero token is padding.
        return np.column_stack([depth + 1, child_counts, np.log1p(mass), radii, origin - origin[0], center - origin])

    def _compute_joint_features(self, rest_data: Any, joints: np.ndarray) -> np.ndarray:
        model, max_force = self.model, np.zeros(len(joints))
        max_force[self.actuator_joint_indices] = (
            model.actuator_gear[:, 0] * model.actuator_gainprm[:, 0] * self.control_scale
        )
        is_hinge = model.jnt_type[joints] == _SCALAR_JOINT_TYPES[0]
        return np.column_stack(
            [is_hinge, ~is_hinge, rest_data.xaxis[joints], model.jnt_range[joints], np.arcsinh(max_force)]
        )


def _compute_min_height(model: Any, data: Any, root: int) -> float:
    """Return the minimum z of the bounding boxes of the body's geoms."""
    is_body_geom = model.body_rootid[model.geom_bodyid] == root
    up_vector, boxes = data.geom_xmat[is_body_geom, 6:], model.geom_aabb[is_body_geom]
    bottoms = data.geom_xpos[is_body_geom, 2] + (up_vector * boxes[:, :3] - abs(up_vector) * boxes[:, 3:]).sum(1)
    return bottoms.min(initial=data.xpos[root, 2])


@lru_cache(maxsize=4096)
def _load_body(path: Path, _mtime_ns: int) -> Body:
    """Cached, so that the copies in a process share one model."""
    try:
        return Body(path)
    except (ValueError, mujoco.FatalError) as error:
        raise UsageError(f"Cannot load the body {path}: {' '.join(str(error).split()).rstrip('.')}.") from None


def read_bodies(source: Path) -> dict[str, Body]:
    """Load one XML file, or those directly in the directory `source`. The keys are the file stems."""
    paths = [source] if source.is_file() else sorted(path for path in source.glob("*.xml") if path.is_file())
    if not paths:
        raise UsageError(f"Found no bodies at {source.absolute()}. Specify a MuJoCo XML file or a directory of them.")
    return {path.stem: _load_body(path.absolute(), path.stat().st_mtime_ns) for path in paths}
