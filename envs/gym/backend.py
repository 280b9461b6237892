"""The Gymnasium backend."""

from contextlib import ExitStack
from functools import partial

from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.envs.backend import Backend, BackendSettings, EnvironmentRequest
from unigym.envs.gym.environment import GymEnv
from unigym.envs.gym.factory import make_gym_env
from unigym.envs.gym.goal_function import GymGoalFunction
from unigym.envs.gym.sharded import to_namespace
from unigym.envs.gym.vector_interface import is_vector_env
from unigym.envs.settings.gym import GymSettings


def resolve_request(request: EnvironmentRequest) -> tuple[GymSettings, str | None]:
    """Return the settings and the render mode for `request.purpose`."""
    run, gym = request.settings, request.settings.gym
    if not gym.id:
        raise UsageError("Name the environment, as in -g CartPole-v1 or --pettingzoo mpe2.simple_spread_v4.")
    if gym.python and request.factory:
        raise UsageError("A factory function cannot be sent to gym.python. Specify the environment as module:Class.")
    if request.purpose == "evaluate":
        return gym.model_copy(update={"copies": run.evaluation_env_count}), None
    return gym, "rgb_array" if run.record or run.render_episode is not None else None


def get_id_without_module(run: BackendSettings) -> str:
    return (run.gym.id or "").rpartition(":")[2]


def open_gym(request: EnvironmentRequest) -> Environment:
    gym, render_mode = resolve_request(request)
    is_training, run = request.purpose == "train", request.settings
    # A vector form shares one sample of the parameters among the episodes that start together.
    if gym.native_vector == "auto" and (run.parameters or gym.processes or gym.python):
        gym = gym.model_copy(update={"native_vector": False})
    make_env = partial(make_gym_env, to_namespace(gym), request.factory, render_mode, is_training)
    return GymEnv(make_env, gym, request.seed, run.max_step, is_training=is_training)


def open_goal_function(request: EnvironmentRequest, resources: ExitStack) -> GymGoalFunction:
    """Make one more instance in this process, since the training environments may be in subprocesses."""
    if request.settings.gym.python:
        raise ValueError("the environment runs under another Python")
    env = make_gym_env(to_namespace(request.settings.gym), request.factory, None, False)
    resources.callback(env.close)
    if is_vector_env(env):
        raise ValueError("it is a vector environment")
    return GymGoalFunction(env)


BACKEND = Backend(open_gym, has_copies=True, open_goal_function=open_goal_function, get_name=get_id_without_module)
