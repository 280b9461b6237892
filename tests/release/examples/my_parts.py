import torch
from unigym.algorithms import algorithms
from unigym.algorithms.base import OffPolicy
from unigym.core.settings import QSettings
from unigym.nets.critics import QNetwork
from unigym.nets.optimizer import Target


@algorithms.register("soft_q")
class SoftQ(OffPolicy):
    """Q-learning that bootstraps from a softmax of the next values."""

    Settings = QSettings
    actions = ("discrete",)

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.actor = QNetwork(self.encoder.size, spec, settings, self.steps)
        self.optimizer = self.adam(self.encoder, self.actor)
        self.target = Target(self.optimizer, settings.tau)

    def update(self, batch, delayed):
        with torch.no_grad():
            encoder, network = self.target.nets
            ahead = network(encoder(batch.next_seen)).mean(3)
            shares = (ahead + self.actor.branches.penalty(batch.next_mask)).softmax(2)
            target = batch.bellman((shares * ahead).sum(2).mean(1))
        value = self.actor.of(self.encoder(batch.seen), batch.action).mean((1, 2))
        metrics = self.fit(self.optimizer, batch, (value - target).unsqueeze(0))
        if delayed:
            self.target.follow()
        return metrics


from unigym.algorithms.a2c import A2CSettings
from unigym.algorithms.actor_critic import ActorCritic


@algorithms.register("hopeful")
class Hopeful(ActorCritic):
    """Learns only from actions that did better than expected."""

    Settings = A2CSettings

    def update(self, batch):
        policy, value = self.policy_and_value(batch)
        actor_loss = -policy.log_prob(batch.action) * batch.advantage.relu()
        critic_loss = (value - batch.target).square()
        self.optimizer.minimize(batch.mean(actor_loss + self.settings.value_weight * critic_loss))
        return {"loss/actor": actor_loss, "loss/critic": critic_loss}


from torch import nn
from unigym.nets.images import image_encoders


@image_encoders.register("pooled")
def pooled(shape, size):
    channels, height, width = shape
    return nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(channels * (height // 2) * (width // 2), size))


import numpy as np
from unigym.core.environment import Environment
from unigym.core.types import NO_ROWS, Rows, Sensor, Spec, Step
from unigym.loops.backends import backends


@backends.register("lever")
class Lever(Environment):
    """One agent, whose episodes are one pull of a lever. The second lever pays."""

    def __init__(self, opening):
        self.specs = {"player": Spec((Sensor("nothing", "vector", (1,)),), branches=(2,))}

    def row(self, reward, ended):
        obs, flag = (np.zeros((1, 1), np.float32),), np.array([ended])
        return Rows(np.array([0]), obs, np.float32([reward]), first=~flag, terminal=flag, mask=np.ones((1, 2), bool))

    def reset(self):
        return {"player": Step(NO_ROWS, self.row(0, False))}

    def send(self, actions):
        self.pulled = actions["player"].discrete[0, 0]

    def receive(self):
        return {"player": Step(self.row(self.pulled, True), self.row(0, False))}

    def close(self):
        pass
