"""Random network distillation (Burda et al. 2019, arXiv:1810.12894).

The score is a predictor's error at matching a fixed random network on the next observation, which is largest for rarely
visited observations.

Deviations from the paper:
- The score is the square root of the mean squared error.
- An observation that recurs within an episode scores 0, as in NovelD (Zhang et al. 2021).
- Scores are centered and divided by their running standard deviation (see `Novelty`), not by that of their returns.
- One episodic critic with one `gamma` estimates the sum of intrinsic and extrinsic rewards.
- The target's encoder is a copy of the predictor's initial one. Only their heads are initialized independently.
"""

from copy import deepcopy
from typing import ClassVar

from torch import Tensor, nn

from unigym.algorithms.base import Metrics
from unigym.algorithms.rewards.base import CuriositySettings, Novelty, NoveltySettings
from unigym.core.batch import Batch
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec


class RND(Novelty):
    Settings: ClassVar[type[NoveltySettings]] = CuriositySettings

    def __init__(self, spec: Spec, settings: NoveltySettings, model_settings: ModelSettings) -> None:
        super().__init__(spec, settings, model_settings)
        self.encoder = self.create_encoder()
        self.predictor = self.create_mlp(self.encoder.size, settings.features)
        target_encoder = deepcopy(self.encoder)  # shares the observation normalizers
        self.target_network = nn.Sequential(target_encoder, self.create_mlp(self.encoder.size, settings.features))
        self.target_network.requires_grad_(False).eval()
        self.optimizer = self.adam(self.encoder, self.predictor)

    def forward(self, batch: Batch) -> Tensor:
        return self._compute_errors(batch).sqrt()

    def update(self, batch: Batch) -> Metrics:
        loss = self._compute_errors(batch).mean()
        self.optimizer.minimize(loss)
        return {"loss": loss}

    def _compute_errors(self, batch: Batch) -> Tensor:
        return (self.predictor(self.encoder(batch.next_seen)) - self.target_network(batch.next_seen)).square().mean(1)
