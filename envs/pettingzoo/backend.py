"""The PettingZoo backend."""

from functools import partial

from unigym.core.environment import Environment
from unigym.envs.backend import Backend, EnvironmentRequest
from unigym.envs.gym.backend import get_id_without_module, resolve_request
from unigym.envs.gym.sharded import ShardedVectorEnv, to_namespace
from unigym.envs.pettingzoo.factory import make_pettingzoo_env
from unigym.envs.pettingzoo.sync_vector_env import MultiAgentOptions, MultiAgentVectorEnv


def open_pettingzoo(request: EnvironmentRequest) -> Environment:
    gym, render_mode = resolve_request(request)
    settings, max_step = request.settings.pettingzoo, request.settings.max_step
    needs_state = request.needs_state and settings.state
    options = MultiAgentOptions(settings.roles, settings.teams, request.needs_team_ids, needs_state, max_step)
    make_env = partial(make_pettingzoo_env, to_namespace(gym), request.factory, render_mode)
    return ShardedVectorEnv(partial(MultiAgentVectorEnv, make_env, to_namespace(gym), options), gym, request.seed)


BACKEND = Backend(open_pettingzoo, has_copies=True, get_name=get_id_without_module)
