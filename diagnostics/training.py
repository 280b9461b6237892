"""The recent metrics of a behavior's updates, and the findings that they show."""

from dataclasses import dataclass, field
from math import log, sqrt
from statistics import median

from unigym.core.settings import DeterministicSettings, OffPolicySettings, OnPolicySettings
from unigym.core.text import format_number
from unigym.diagnostics.context import BehaviorContext, Verdicts
from unigym.diagnostics.episodes import EpisodeStatistics
from unigym.diagnostics.rewards import RewardStatistics
from unigym.diagnostics.scores import Progress

_WINDOW_SIZE = 5  # logged values
# A clip range of 0.2 corresponds to a KL divergence of 0.02. These are 10 times that, and 100 times in one iteration.
_MAX_KL, _MAX_SINGLE_KL = 0.2, 2
# In nats: a branch whose likeliest action has a probability of 99%, and a Gaussian with a standard deviation of 0.03.
_MIN_BRANCH_ENTROPY, _MIN_DIMENSION_ENTROPY = 0.056, 1.419 + log(0.03)
_MAX_DIMENSION_ENTROPY = 1.419 + log(3)
_MAX_MODE_FREQUENCY, _MAX_SATURATION = 0.99, 0.8
_MIN_EXPLAINED_VARIANCE, _MIN_ITERATION_COUNT, _MIN_UPDATE_COUNT, _MIN_REWARD_COUNT = 0.05, 10, 500, 5000
_MIN_EPISODE_LENGTH = 5  # in shorter episodes, the return may depend on the actions alone
_DIVERGENCE_MARGIN, _MIN_VALUE_BOUND = 3, 10
# Samples learned from per decision: well above the usual 3 to 10 epochs, and one batch of 256 per decision.
_MAX_EPOCHS, _MAX_REPLAY_RATIO = 32, 256
_MIN_LEARNING_SECONDS = 3


def _count_entropy_dimensions(context: BehaviorContext) -> int:
    """With `per_action_loss`, the logged entropy is a mean over the continuous dimensions instead of a sum."""
    return min(context.spec.continuous, 1) if context.settings.stores_action_log_probs else context.spec.continuous


@dataclass
class MetricHistory:
    """Keeps the latest values of each metric.

    Attributes:
        iteration_count: The logged values of the explained variance, of which `explained_count` were above 0.05.
        max_reward_scale: The largest factor by which reward normalization has multiplied rewards.
    """

    recent: dict[str, list[float]] = field(default_factory=dict)
    max_kl: float = 0
    iteration_count: int = 0
    explained_count: int = 0
    max_reward_scale: float = 0

    def add_metrics(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self.recent[name] = [*self.recent.get(name, ())[1 - _WINDOW_SIZE :], value]
        self.max_kl = max(self.max_kl, metrics.get("policy/kl", 0))
        self.max_reward_scale = max(self.max_reward_scale, metrics.get("reward/scale", 0))
        if "policy/explained_variance" in metrics:
            self.iteration_count += 1
            self.explained_count += metrics["policy/explained_variance"] > _MIN_EXPLAINED_VARIANCE

    def get_median(self, name: str) -> float | None:
        """Return the median of the latest values, or None until there are three."""
        values = self.recent.get(name, [])
        return median(values) if len(values) >= 3 else None

    def diagnose_policy(self, context: BehaviorContext, is_improved: bool | None) -> Verdicts:
        """A policy that has improved may be deterministic, or use only its extreme actions."""
        verdicts: Verdicts = {"large_policy_update": message} if (message := self._find_large_update(context)) else {}
        if is_improved:
            verdicts |= {"entropy_collapse": None, "saturated_action": None}
        elif is_improved is not None and not context.is_pretrained and not context.settings.self_play:
            verdicts["entropy_collapse"] = self._find_entropy_collapse(context)
            verdicts["saturated_action"] = self._find_saturation(context)
        if message := self._find_excess_noise(context):
            verdicts["saturated_action"] = message
        return verdicts

    def find_uninformative_critic(
        self, rewards: RewardStatistics, episodes: EpisodeStatistics, progress: Progress
    ) -> str | None:
        """Sparse rewards leave little to explain, so they are excluded."""
        if (
            self.iteration_count < _MIN_ITERATION_COUNT
            or self.explained_count > self.iteration_count / 5
            or progress.update_count < _MIN_UPDATE_COUNT
            or rewards.nonzero_count < max(_MIN_REWARD_COUNT, rewards.count / 10)
            or rewards.count < _MIN_EPISODE_LENGTH * episodes.episode_count
            or (rewards.is_constant and not episodes.is_length_informative)
        ):
            return None
        return (
            f"The critic explains nothing of the returns: after {progress.update_count:,} updates its explained "
            f"variance is {self.get_median('policy/explained_variance'):.2f}, where 1 is perfect. Check that the "
            "observation holds what the reward depends on, or try memory=true, a lower gamma, or another "
            "learning_rate."
        )

    def find_divergence(self, context: BehaviorContext, max_reward: float, max_length: float) -> str | None:
        """No return can exceed the largest reward times the horizon. An on-policy critic's are standardized."""
        settings, loss = context.settings, self.get_median("loss/critic")
        if loss is None or (isinstance(settings, OffPolicySettings) and any(settings.rewards.values())):
            return None
        error, value, bound = sqrt(max(loss, 0)), abs(self.get_median("policy/value") or 0), float(_MIN_VALUE_BOUND)
        if isinstance(settings, OffPolicySettings):
            # One spike suffices, since units that it has killed may then hide it.
            error = sqrt(max(*self.recent["loss/critic"], 0))
            reward = abs(settings.reward_scale) * max_reward * (self.max_reward_scale or 1)
            reward += abs(self.get_median("policy/entropy_bonus") or 0)
            bound = max(bound, reward * (context.horizon if settings.gamma < 1 else max_length))
        if max(error, value) <= _DIVERGENCE_MARGIN * bound:
            return None
        return (
            f"The critic is diverging: its {'error' if error > value else 'mean Q-value'} has reached a magnitude of "
            f"{format_number(max(error, value))}, where the rewards allow at most {format_number(bound)}. Lower "
            "learning_rate or gamma" + (", lower tau, or set layer_norm=true." if value else ".")
        )

    def _find_large_update(self, context: BehaviorContext) -> str | None:
        action_count = context.spec.continuous + len(context.spec.branches)
        kl = self.get_median("policy/kl") or 0
        if kl <= _MAX_KL and (kl := self.max_kl) <= _MAX_SINGLE_KL * action_count:
            return None
        return (
            f"The updates are too large: one iteration changed the policy by a KL divergence of {format_number(kl)}, "
            f"where 0.01 to 0.05 is usual. Lower learning_rate (now {context.settings.learning_rate:g}) or epochs, "
            "or set target_kl=0.03."
        )

    def _find_entropy_collapse(self, context: BehaviorContext) -> str | None:
        spec, entropy = context.spec, self.get_median("policy/entropy")
        dimension_count = _count_entropy_dimensions(context)
        if entropy is not None:
            if entropy > _MIN_BRANCH_ENTROPY * len(spec.branches) + _MIN_DIMENSION_ENTROPY * dimension_count:
                return None
            evidence = f"its entropy is {format_number(entropy)} nats"
            advice = "Raise entropy_weight" + context.select_advice(unity=" (`beta`)", python="")
            advice += " or initial_std" * bool(spec.continuous)
        elif not spec.continuous and (frequency := self.get_median("policy/mode_frequency") or 0) > _MAX_MODE_FREQUENCY:
            evidence = f"it takes the same action in {frequency:.1%} of decisions"
            advice = "Raise epsilon or discrete_entropy, whichever the algorithm has"
        else:
            return None
        return (
            f"The policy has stopped exploring, and its return has not improved: {evidence}. {advice}, or lower "
            "learning_rate."
        )

    def _find_excess_noise(self, context: BehaviorContext) -> str | None:
        """Whatever the return, a Gaussian this wide is clipped in most samples."""
        spec, entropy = context.spec, self.get_median("policy/entropy")
        saturation = self.get_median("policy/saturation")
        if entropy is None or saturation is None:
            return None
        max_entropy = _MAX_DIMENSION_ENTROPY * _count_entropy_dimensions(context) + sum(map(log, spec.branches))
        if entropy <= max_entropy:
            return None
        return (
            f"{saturation:.0%} of the continuous actions are at their bounds, because the policy's standard deviation "
            f"exceeds 3, where the range is [-1, 1]. Lower initial_std or entropy_weight."
        )

    def _find_saturation(self, context: BehaviorContext) -> str | None:
        values = self.recent.get("policy/saturation", [])
        # Exploration noise moves half of a deterministic actor's saturated actions away from the bound.
        limit = _MAX_SATURATION / (2 if isinstance(context.settings, DeterministicSettings) else 1)
        if len(values) < _WINDOW_SIZE - 1 or min(values[1 - _WINDOW_SIZE :]) < limit:
            return None
        where = context.select_advice(unity="in OnActionReceived", python="in the action space")
        return (
            f"{values[-1]:.0%} of the continuous actions are at their bounds, where the policy gets no gradient, and "
            f"the return has not improved. Lower learning_rate or the exploration noise (initial_std, action_noise), "
            f"set normalize=true, or widen the range {where}."
        )


def find_starvation(context: BehaviorContext, learning_seconds: float, collection_seconds: float) -> str | None:
    """Learning takes most of the time in many efficient runs, so it must also be unusually much per decision."""
    settings, fraction = context.settings, learning_seconds / (learning_seconds + collection_seconds or 1)
    if isinstance(settings, OnPolicySettings):
        ratio, limit, advice = float(settings.epochs), _MAX_EPOCHS, "Lower epochs"
    elif isinstance(settings, OffPolicySettings):
        ratio, limit = settings.batch_size / settings.steps_per_update, _MAX_REPLAY_RATIO
        advice = "Raise steps_per_update"
    else:
        return None
    if learning_seconds < _MIN_LEARNING_SECONDS or fraction < (0.9 if ratio > limit else 0.99):
        return None
    return (
        f"The simulator waits for the learner: updates take {fraction:.0%} of the time, and learn from each decision "
        f"{format_number(ratio)} times. {advice}, use a smaller network, or train on a GPU."
    )
