"""Multi-morphology locomotion: bodies share one pair of spaces, and are rewarded for velocity along x."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import gymnasium
import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt, ValidationError

from unigym.core.errors import UsageError, suggest_name
from unigym.core.strict import StrictModel
from unigym.envs.bodies.body import mujoco, read_bodies
from unigym.envs.bodies.tokens import BodyTokenizer, build_token_spaces

_ASSET_DIRECTORY = Path(__file__).parent
_MIN_TILT_COSINE = 0.5
_MIN_HEIGHT_FRACTION = 0.4  # of the root's height at rest
_RESET_NOISE = 0.05  # rad and rad/s
_DATA_CACHE_SIZE = 4  # creating an MjData costs about ten steps, but each reserves megabytes
_INSTABILITY_WARNINGS = slice(int(mujoco.mjtWarning.mjWARN_BADQPOS), int(mujoco.mjtWarning.mjWARN_BADQACC) + 1)


class BodiesOptions(StrictModel):
    folder: str | None = None
    play: str | None = None
    limbs: Annotated[int, Field(ge=1, le=1024)] | None = None
    joints: Annotated[int, Field(ge=1, le=6)] | None = None
    period: Annotated[float, Field(gt=0, le=1)] = 0.04
    length: PositiveInt = 250
    alive_reward: FiniteFloat = 0.5
    effort_cost: FiniteFloat = 0.05
    render_mode: str | None = None


class Bodies(gymnasium.Env):
    """The `reset` option `task` selects a body by name. By default one is sampled.

    Args:
        folder: The MuJoCo file or directory of the training bodies.
        play: Other bodies to simulate with the same padding: a file, a directory, or "held_out".
        limbs, joints: The padded limb count and joints per limb. Default to the maxima in `folder`.
        period: Seconds per step.
        length: Steps until truncation.
        alive_reward: Reward per step.
        effort_cost: Coefficient of the mean squared action.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, **options: Any) -> None:
        try:
            self.options = settings = BodiesOptions(**options)
        except ValidationError as error:
            details = error.errors()[0]
            key, valid_keys = str(details["loc"][0]), BodiesOptions.model_fields
            raise UsageError(
                f"gym.kwargs.{key}: {details['msg']}. {'' if key in valid_keys else suggest_name(key, valid_keys)}"
            ) from None
        bodies = read_bodies(Path(settings.folder or _ASSET_DIRECTORY / "training"))
        max_limbs = settings.limbs or max(body.limb_count for body in bodies.values())
        max_joints = settings.joints or max(body.max_joints_per_limb for body in bodies.values())
        if settings.play:
            bodies = read_bodies(
                _ASSET_DIRECTORY / settings.play if settings.play == "held_out" else Path(settings.play)
            )
        self.tasks = list(bodies)
        self.tokenizers = {name: BodyTokenizer(body, max_limbs, max_joints) for name, body in bodies.items()}
        self.observation_space, self.action_space = build_token_spaces(max_limbs, max_joints)
        self.render_mode, self.body_name = settings.render_mode, ""
        self.renderer: Any = None
        self.get_data = lru_cache(_DATA_CACHE_SIZE)(mujoco.MjData)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        name = (options or {}).get("task") or list(self.tokenizers)[self.np_random.integers(len(self.tokenizers))]
        if name not in self.tokenizers:
            raise UsageError(f"Unknown body {name!r}. {suggest_name(str(name), self.tokenizers)}")
        if name != self.body_name:
            self._select_body(name)
        body, data = self.body, self.data
        mujoco.mj_resetData(body.model, data)
        self.step_count = 0
        data.qpos[body.qpos_indices] += self.np_random.uniform(-_RESET_NOISE, _RESET_NOISE, len(body.qpos_indices))
        data.qvel[:] = self.np_random.uniform(-_RESET_NOISE, _RESET_NOISE, body.model.nv)
        mujoco.mj_forward(body.model, data)
        return self.tokenizer.encode_state(data), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        body, data, previous_x = self.body, self.data, self.center_of_mass[0]
        effort = np.asarray(action).take(self.tokenizer.action_indices)
        data.ctrl = body.control_offset + body.control_scale * effort
        mujoco.mj_step(body.model, data, self.frame_skip)
        self.step_count += 1
        observation = self.tokenizer.encode_state(data)
        if np.count_nonzero(self.warning_counts):  # MuJoCo has logged the instability and reset the state
            return observation, 0.0, True, False, {}
        velocity, cost = (self.center_of_mass[0] - previous_x) / self.dt, effort.dot(effort) / len(effort)
        root = observation["root"]
        has_fallen = (
            root[0] < _MIN_HEIGHT_FRACTION * body.rest_height or root[7:10].dot(body.up_vector) < _MIN_TILT_COSINE
        )
        reward = velocity + self.options.alive_reward - self.options.effort_cost * cost
        return observation, float(reward), bool(has_fallen), self.step_count >= self.options.length, {}

    def render(self) -> Any:
        renderer = self.renderer = self.renderer or mujoco.Renderer(self.body.model)
        camera = mujoco.MjvCamera()
        camera.lookat, camera.distance, camera.elevation = self.center_of_mass, 2 + 2 * self.body.rest_height, -15
        renderer.update_scene(self.data, camera)
        return renderer.render()

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()
        self.renderer = None

    def _select_body(self, name: str) -> None:
        self.close()
        self.body_name, self.tokenizer = name, self.tokenizers[name]
        body = self.body = self.tokenizer.body
        data = self.data = self.get_data(body.model)
        self.frame_skip = max(round(self.options.period / body.model.opt.timestep), 1)
        self.dt = self.frame_skip * body.model.opt.timestep
        # Both are views of `data`.
        self.center_of_mass = data.subtree_com[body.root_id]
        self.warning_counts = data.warning.number[_INSTABILITY_WARNINGS]
