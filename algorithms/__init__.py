"""The algorithm registry. Defaults are in `configs/<name>.yaml`, so several names can share one class."""

from typing import TYPE_CHECKING

from unigym.core.registry import Registry

if TYPE_CHECKING:
    from unigym.algorithms.base import Algorithm

_CLASSES = {
    "pg": "a2c:A2C",
    "a2c": "a2c:A2C",
    "ppo": "ppo:PPO",
    "appo": "ppo:PPO",
    "trpo": "trpo:TRPO",
    "dqn": "dqn:DQN",
    "ddqn": "dqn:DQN",
    "dddqn": "dqn:DQN",
    "c51": "c51:C51",
    "rainbow": "c51:C51",
    "qrdqn": "qrdqn:QRDQN",
    "pqn": "pqn:PQN",
    "dpg": "ddpg:DDPG",
    "ddpg": "ddpg:DDPG",
    "td3": "td3:TD3",
    "sac": "sac:SAC",
    "sac_no_v": "sac:SAC",
    "sac_v": "sac_v:SACV",
    "tqc": "tqc:TQC",
    "bc": "bc:BC",
    "cql": "cql:CQL",
    "td3_bc": "td3_bc:TD3BC",
    "dqfd": "dqfd:DQfD",
    "sqil": "sac:SAC",
    "gail": "sac:SAC",
    "trex": "ppo:PPO",
    "icm": "ppo:PPO",
    "rnd": "ppo:PPO",
    "ngu": "dqn:DQN",
    "ma_ppo": "ma_ppo:MAPPO",
    "poca": "poca:POCA",
    "ma_dpg": "ma_td3:MATD3",
    "ma_ddpg": "ma_td3:MATD3",
    "ma_td3": "ma_td3:MATD3",
    "vdn": "qmix:QMIX",
    "qmix": "qmix:QMIX",
}
algorithms: "Registry[type[Algorithm]]" = Registry(
    "algorithm", {name: f"{__name__}.{path}" for name, path in _CLASSES.items()}
)
