"""Every algorithm's losses and targets, against hand-computed values."""

from math import exp, log, pi, sqrt

import pytest
import torch
from tensor_checks import assert_close, compute_gradient
from torch import tensor

from unigym.algorithms import (
    a2c,
    bc,
    c51,
    cql,
    ddpg,
    dqfd,
    dqn,
    ma_ppo,
    ma_td3,
    poca,
    ppo,
    qmix,
    qrdqn,
    sac,
    td3,
    td3_bc,
    tqc,
    trpo,
)
from unigym.algorithms.actor_critic import compute_actor_critic_loss
from unigym.algorithms.base import compute_td_loss, compute_td_target, compute_value_loss
from unigym.core.batch import Action, Batch
from unigym.core.teams import RoleSpec, TeamSpec
from unigym.core.types import Sensor, Spec
from unigym.loops.models import create_model
from unigym.nets.distributions import Branches, Gaussian, HybridDistribution, MultiCategorical
from unigym.nets.imitation import compute_cloning_loss
from unigym.nets.quantiles import compute_quantile_huber_loss
from unigym.nets.team_encoder import RoleFeatures, TeamFeatures
from unigym.nets.temperature import compute_temperature_loss
from unigym.settings.config import Config
from unigym.settings.layers import Layer

SPEC = Spec((Sensor("x", "vector", (1,)),), 0, (2,))
REWARD, DISCOUNT = tensor([1.0, 2]), tensor([0.5, 0])  # the second row is terminal
TWIN_Q_VALUES = tensor([[4.0, 10], [6, 8]])  # (critics, rows): the minima are 4 and 8, and the means 5 and 9
ENTROPY_BONUS = tensor([0.2, 0.4])
LOG_SQRT_2PI = log(2 * pi) / 2


def build_algorithm(name, **settings):
    config = Config([Layer("test", {"algorithm": name} | settings)])
    return create_model("agent", SPEC, config.default_behavior, config.run).algorithm


def build_uniform_policy(row_count, dimension_count, branch_count):
    """A standard normal in each dimension, and a uniform distribution over two actions in each branch."""
    branches = Branches((2,) * branch_count)
    logits = torch.zeros(row_count, branches.size)
    gaussian = Gaussian(torch.zeros(row_count, dimension_count), torch.zeros(dimension_count))
    return HybridDistribution(gaussian, MultiCategorical(logits, logits == 0, branches))


def build_transition(next_mask):
    """One transition with action 0, reward 2 and discount 0.5."""
    tensors = {"obs0": torch.zeros(1, 1), "next_obs0": torch.zeros(1, 1), "memory": torch.zeros(1, 0)}
    tensors |= {"continuous": torch.zeros(1, 0), "discrete": tensor([[0]]), "weight": torch.ones(1)}
    tensors |= {"mask": tensor([next_mask]), "next_mask": tensor([next_mask])}
    return Batch(tensors | {"reward": tensor([2.0]), "discount": tensor([0.5])})


@torch.no_grad()
def set_constant_outputs(module, outputs):
    for name, parameter in module.named_parameters():
        if name.endswith("bias") and parameter.numel():
            parameter.copy_(tensor(outputs)[: parameter.shape[-1]])
        elif name.endswith("weight"):
            parameter.zero_()


def test_td_target_bootstraps_only_nonterminal_rows():
    assert_close(compute_td_target(REWARD, DISCOUNT, TWIN_Q_VALUES), [[1 + 2, 2], [1 + 3, 2]])


def test_td_loss_applies_importance_weights():
    loss = compute_td_loss(tensor([[1.0, 2], [-3, 4]]), tensor([1, 0.5]))
    assert_close(loss, (1 + 0.5 * 4 + 9 + 0.5 * 16) / 4)


def test_value_loss_is_squared_error():
    assert_close(compute_value_loss(tensor([1.0, -1]), tensor([3.0, -0.5])), [4, 0.25])


def test_actor_critic_loss_subtracts_entropy_bonus():
    loss = compute_actor_critic_loss(tensor([1.0]), tensor([4.0]), tensor([2.0]), value_weight=0.5, entropy_weight=0.1)
    assert_close(loss, [1 + 0.5 * 4 - 0.1 * 2])


def test_a2c_policy_gradient_loss():
    assert_close(a2c.compute_policy_gradient_loss(tensor([-0.5, -2]), tensor([2.0, -1])), [1, -2])


def test_a2c_bound_loss_is_zero_within_bounds():
    assert_close(a2c.compute_bound_loss(tensor([[0.9, -1], [1.5, -3]])), [0, 0.5**2 + 2**2])


def test_ppo_clipped_loss_has_no_gradient_where_clipped():
    ratio = tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    loss = ppo.compute_clipped_loss(ratio, tensor([2.0, -2, 2, -2, 2]), 0.2)
    assert_close(loss, [-1.2 * 2, 1.5 * 2, -0.5 * 2, 0.8 * 2, -1.1 * 2])
    assert_close(compute_gradient(loss, ratio), [0, 2, -2, 0, -2])


@pytest.mark.parametrize(("dimension_count", "branch_count"), [(3, 0), (0, 2), (3, 2)])
def test_per_action_loss_clips_each_ratio_and_averages_them(dimension_count, branch_count):
    policy = build_uniform_policy(2, dimension_count, branch_count)
    action = Action(torch.zeros(2, dimension_count), torch.zeros(2, branch_count, dtype=torch.long))
    ratios = tensor([1.1, 1.5, 0.5][:dimension_count]), tensor([1.15, 1.3][:branch_count])
    old_log_probs = Action(-LOG_SQRT_2PI - ratios[0].log().expand(2, -1), -log(2) - ratios[1].log().expand(2, -1))
    loss, entropy, ratio_deviation, kl, clip_fraction = ppo.compute_per_action_loss(
        policy, action, old_log_probs, torch.ones(2), tensor([1.0, -1]), 0.2
    )
    assert_close(loss, [-torch.cat(ratios).clamp(max=1.2).mean(), torch.cat(ratios).clamp(min=0.8).mean()])
    assert_close(ratio_deviation, [(torch.cat(ratios) - 1).abs().mean()] * 2)
    assert_close(clip_fraction, [((torch.cat(ratios) - 1).abs() > 0.2).float().mean()] * 2)
    assert_close(kl, [(torch.cat(ratios) - 1 - torch.cat(ratios).log()).sum()] * 2)
    assert_close(entropy, [(0.5 + LOG_SQRT_2PI) * bool(dimension_count) + log(2) * branch_count] * 2)


def test_trpo_surrogate_loss_excludes_padding():
    loss = trpo.compute_surrogate_loss(tensor([1.5, 0.5, 1]), tensor([2.0, -2, 99]), tensor([1.0, 1, 0]))
    assert_close(loss, -(3 - 1) / 3)


def test_conjugate_gradient_solves_linear_system():
    matrix = tensor([[4.0, 1], [1, 3]])
    assert_close(trpo.solve_conjugate_gradient(matrix.mv, tensor([1.0, 2]), 10), [1 / 11, 7 / 11])


def test_dqn_target_averages_branches():
    next_q_values = tensor([[[2.0], [6]], [[10], [30]]])
    assert_close(dqn.compute_q_target(REWARD, DISCOUNT, next_q_values), [1 + 0.5 * 4, 2])


@pytest.mark.parametrize(("name", "next_q_value"), [("dqn", 10), ("ddqn", 4)])
def test_double_dqn_selects_next_action_with_online_network(name, next_q_value):
    algorithm = build_algorithm(name, hidden=[])
    set_constant_outputs(algorithm.actor, [1.0, 3])
    set_constant_outputs(algorithm.target, [10.0, 4])
    metrics = algorithm.update(build_transition([True, True]), False)
    assert_close(metrics["error"], [2 + 0.5 * next_q_value - 1])


@pytest.mark.parametrize(("next_mask", "next_q_value"), [([True, False], 1), ([True, True], 100)])
@pytest.mark.parametrize("name", ["dqn", "ddqn", "sac", "td3", "ddpg"])
def test_td_target_ignores_masked_action(name, next_mask, next_q_value):
    algorithm = build_algorithm(name, hidden=[], **({"initial_temperature": 1e-9} if name == "sac" else {}))
    set_constant_outputs(algorithm, [1, 100, 50.5])  # the third output of `Critics` is the state value
    metrics = algorithm.update(build_transition(next_mask), False)
    assert_close(metrics["error"], [2 + 0.5 * next_q_value - 1])


def test_dqfd_margin_loss_ignores_masked_actions():
    q_values, expert_one_hot = tensor([[[1.0, 0.5, 3]]]).expand(3, -1, -1), torch.eye(3)[[0, 0, 2]].unsqueeze(1)
    mask_penalty = tensor([[[0, 0, 0]], [[0, 0, -1e9]], [[0, 0, 0]]])
    assert_close(dqfd.compute_margin_loss(q_values, expert_one_hot, mask_penalty, 0.8), [3.8 - 1, 1.3 - 1, 0])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        # The atoms move to -1, 0, 0.5, 1 and 2. The third and the fifth are split equally between their neighbors.
        (0.5, 0.5, [0, 0.1, 0.4 + 0.05, 0.05 + 0.2 + 0.1, 0.1]),
        # They move to -5, -3, -2, -1 and 1. The first is clipped to -3.
        (-2, 1, [0.1 + 0.4 + 0.05, 0.05 + 0.2, 0, 0.2, 0]),
        (-0.25, 0, [0, 0.25, 0.75, 0, 0]),
        (9, 0, [0, 0, 0, 0, 1]),
    ],
)
def test_c51_target_preserves_mean_and_clips_to_support(reward, discount, expected):
    next_probs, support = tensor([[[0.1, 0.4, 0.1, 0.2, 0.2]]]), tensor([-3.0, -1, 0, 1, 3])
    target = c51.compute_categorical_target(tensor([reward]), tensor([discount]), next_probs, support)
    assert_close(target, [[expected]])


def test_c51_cross_entropy_averages_branches():
    loss = c51.compute_cross_entropy_loss(tensor([[[1.0, 3], [1, 1]]]).log(), tensor([[[0.5, 0.5], [1, 0]]]))
    assert_close(loss, [-(0.5 * log(0.25) + 0.5 * log(0.75) + log(0.5)) / 2])


def test_qrdqn_target_averages_branches_per_quantile():
    next_quantiles = tensor([[[0.0, 2, 4], [2, 6, 8]], [[9, 9, 9], [9, 9, 9]]])
    assert_close(qrdqn.compute_quantile_target(REWARD, DISCOUNT, next_quantiles), [[1.5, 3, 4], [2, 2, 2]])


def test_quantile_huber_loss_and_gradient():
    # The levels are 0.25 and 0.75. The errors are 0.5 and 3 for the first quantile, and -0.5 and 2 for the second.
    quantiles = tensor([[0.0, 1.0]], requires_grad=True)
    loss = compute_quantile_huber_loss(quantiles, tensor([[0.5, 3.0]]))
    assert_close(loss, [(0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 0.125 + 0.75 * 1.5) / 4])
    assert_close(compute_gradient(loss, quantiles), [[-(0.125 + 0.25) / 4, -(-0.125 + 0.75) / 4]])


def test_deterministic_actor_loss_averages_critics():
    assert_close(ddpg.compute_deterministic_actor_loss(TWIN_Q_VALUES, tensor([0.1, 0.2])), [0.1 - 5, 0.2 - 9])


def test_td3_target_uses_minimum_critic():
    assert_close(td3.compute_clipped_double_target(REWARD, DISCOUNT, TWIN_Q_VALUES), [1 + 0.5 * 4, 2])


def test_target_smoothing_clips_noise_and_action():
    assert_close(td3.smooth_action(tensor([0.0, 0.9]), tensor([-2.0, 0.3]), 0.5), [-0.5, 1])


def test_td3_bc_loss_normalizes_by_constant_mean_magnitude():
    actor_loss = tensor([-2.0, 6], requires_grad=True)  # the mean magnitude is 4
    loss = td3_bc.compute_td3_bc_loss(actor_loss, tensor([0.1, 0.3]), value_weight=2)
    assert_close(loss, [-1 + 0.1, 3 + 0.3])
    assert_close(compute_gradient(loss, actor_loss), [0.5, 0.5])


def test_sac_target_and_actor_loss_use_minimum_critic_and_entropy():
    assert_close(sac.compute_soft_target(REWARD, DISCOUNT, TWIN_Q_VALUES, ENTROPY_BONUS), [1 + 0.5 * 4.2, 2])
    assert_close(sac.compute_soft_actor_loss(TWIN_Q_VALUES, ENTROPY_BONUS), [-4.2, -8.4])


def test_temperature_loss_updates_only_temperature():
    log_temperature, entropy = tensor(-2.0, requires_grad=True), tensor([0.5, 0.75], requires_grad=True)
    loss = compute_temperature_loss(log_temperature, entropy, target_entropy=1)
    assert_close(loss, [1, 0.5])
    assert_close(compute_gradient(loss, log_temperature), -0.75)  # entropy below the target raises the temperature
    assert_close(compute_gradient(loss, entropy), [0, 0])


def test_tqc_target_pools_critics_before_truncation():
    next_quantiles = tensor([[[1.0, 2, 3]], [[0, 7, 8]]])  # 7 and 8 are dropped
    target = tqc.compute_truncated_target(tensor([1.0]), tensor([0.5]), next_quantiles, tensor([2.0]), 1)
    assert_close(target, [[1 + 0.5 * (quantile + 2) for quantile in (0, 1, 2, 3)]])


def test_tqc_actor_loss_uses_all_quantiles():
    assert_close(tqc.compute_quantile_actor_loss(tensor([[[1.0, 2, 3]], [[0, 7, 8]]]), tensor([2.0])), [-2 - 21 / 6])


def test_cql_target_excludes_entropy():
    assert_close(cql.compute_cql_target(REWARD, DISCOUNT, TWIN_Q_VALUES, ENTROPY_BONUS), [1 + 0.5 * 4, 2])


def test_cql_penalty_for_continuous_actions():
    q_values, no_branches = tensor([[1.0, 2, 5], [2, 1, 1]]).log().reshape(2, 3, 1, 1, 1), torch.zeros(1, 0, 1)
    penalty, data_q_value = cql.compute_conservative_loss(q_values, no_branches, no_branches)
    assert_close(data_q_value, [[log(1)], [log(2)]])
    assert_close(penalty, [[log(8) - log(1)], [log(4) - log(2)]])


def test_cql_penalty_for_discrete_actions_averages_branches_and_applies_mask():
    q_values = tensor([[1.0, 3, 100], [2, 2, 4]]).log().reshape(1, 1, 1, 2, 3)
    one_hot, mask_penalty = tensor([[[0.0, 1, 0], [1, 0, 0]]]), tensor([[[0, 0, -1e9], [0, 0, 0]]])
    penalty, data_q_value = cql.compute_conservative_loss(q_values, one_hot, mask_penalty)
    assert_close(data_q_value, [[(log(3) + log(2)) / 2]])
    assert_close(penalty, [[(log(4 / 3) + log(8 / 2)) / 2]])


def test_cql_penalty_for_hybrid_actions_sums_over_both_types():
    q_values = tensor([[1.0, 2], [3, 4]]).log().reshape(1, 2, 1, 1, 2)
    penalty, _ = cql.compute_conservative_loss(q_values, tensor([[[0.0, 1]]]), torch.zeros(1, 1, 2))
    assert_close(penalty, [[log(10 / 2)]])


def test_cloning_loss_adds_squared_error_and_cross_entropy():
    categorical = MultiCategorical(tensor([[1.0, 3]]).log(), torch.ones(1, 2), Branches((2,)))
    loss = compute_cloning_loss(tensor([[0.5, 0]]), categorical, Action(tensor([[0.0, 1]]), tensor([[1]])))
    assert_close(loss, [0.25 + 1 - log(0.75)])


def test_bc_variance_loss_does_not_update_mean():
    mean, log_std = tensor([[1.0, 0]], requires_grad=True), tensor([2.0, 0.5]).log().requires_grad_()
    loss = bc.compute_variance_loss(mean, log_std, tensor([[0.0, 0.5]]))
    assert_close(loss, [(4 - 1) ** 2 + (0.25 - 0.25) ** 2])
    assert_close(compute_gradient(loss, mean), [[0, 0]])


@pytest.mark.parametrize("per_action_loss", [False, True])
def test_team_policy_loss_averages_deciding_members(per_action_loss):
    flags = tensor([[1.0, 1, 0], [1, 1, 0], [1, 0, 0]])  # the third member is alive but not deciding
    no_action = Action(torch.zeros(3, 0), torch.zeros(3, 1))
    team_spec = TeamSpec((RoleSpec(SPEC, 3),), 0)
    team = TeamFeatures(team_spec, [RoleFeatures(torch.zeros(3, 1), flags, no_action)], torch.zeros(1, 0))
    old_log_probs = (0.5 / tensor([[1.5, 0.9, 7]])).log()  # these divisors are the ratios
    tensors = {"continuous": torch.zeros(1, 0), "discrete": tensor([[0, 1, 0]]), "weight": torch.ones(1)}
    tensors |= {"log_prob": old_log_probs, "discrete_log_probs": old_log_probs}
    batch = Batch(tensors | {"continuous_log_probs": torch.zeros(1, 0)})
    settings = build_algorithm("ma_ppo", clip=0.2, entropy_weight=0.1, per_action_loss=per_action_loss).settings
    loss, metrics = ma_ppo.compute_team_policy_loss(
        [build_uniform_policy(3, 0, 1)], team, batch, tensor([[2.0, -1, 99]]), settings, torch.zeros(())
    )
    assert_close(loss, (-1.2 * 2 + 0.9) / 2 - 0.1 * log(2))
    assert_close(metrics["policy/shift"], (0.5 + 0.1) / 2)


def test_ma_td3_actor_loss_excludes_members_that_are_not_deciding():
    loss = ma_td3.compute_member_actor_loss(tensor([[2.0, 4, 99]]), tensor([[0.1, 0.2, 9]]), tensor([[1.0, 1, 0]]))
    assert_close(loss, [(0.1 - 2 + 0.2 - 4) / 3])


def test_poca_team_value_averages_living_members():
    assert_close(poca.compute_team_value(tensor([[1.0, 3, 99]] * 2), tensor([[1.0, 1, 0], [0, 0, 0]])), [[2], [0]])


def test_poca_baseline_loss_and_counterfactual_advantage():
    baseline, target = tensor([[4.0, 3], [-2, 99]], requires_grad=True), tensor([[5.0, 5], [4, 4]])
    weight = tensor([[1.0, 1], [1, 0]])  # the errors that count are 1, 2 and 6: mean 3, variance (4 + 1 + 9) / 3
    loss = poca.compute_baseline_loss(baseline, target, weight)
    assert_close(loss, (1 + 4 + 36) / 3)
    assert_close(compute_gradient(loss, baseline), [[-2 / 3, -4 / 3], [-12 / 3, 0]])
    advantage = poca.compute_counterfactual_advantage(baseline, target, weight)
    assert_close(advantage[weight > 0], tensor([-2, -1, 3]) / sqrt(14 / 3))
    assert not advantage.requires_grad


def test_qmix_mixer_is_monotonic_and_excludes_terminated_members():
    # Columns: two input weights, two hidden biases, two output weights, and the output bias.
    parameters = tensor([[[1.0, -0.5, 0, -4, -3, 2, 1], [-2, 0.5, 2, -2, -1, 6, 3], [9, 9, 9, 9, 9, 9, 9]]])
    q_values = tensor([[1.0, 3, 99]], requires_grad=True)
    value = qmix.compute_mixed_value(q_values, parameters, tensor([[1.0, 1, 0]]))
    # The mean hidden biases are (1, -3), the absolute mean output weights (2, 4), and the mean output bias is 2.
    # The hidden units are 1 * 1 + 2 * 3 + 1 = 8 and 0.5 * 1 + 0.5 * 3 - 3 = -1, whose ELU is exp(-1) - 1.
    assert_close(value, [(2 * 8 + 4 * (exp(-1) - 1)) / 2 + 2])
    assert_close(compute_gradient(value, q_values), [[1 + exp(-1), 2 + exp(-1), 0]])
