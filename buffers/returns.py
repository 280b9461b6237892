"""Returns and advantages along a storage's links, where -1 means no successor.

A team's rewards, terminal flags and values have shape (rows, members), so a per-row factor needs `align_rows`.
"""

from unigym.buffers.storage import LinkedStorage
from unigym.core.arrays import Array, align_rows, cast_array, get_namespace, may_be_true


def compute_discounted_sums(values: Array, decay: Array | float, links: Array) -> Array:
    """Solve `sums[i] = values[i] + decay[i] * sums[links[i]]` by pointer jumping, in log n passes for n links."""
    xp = get_namespace(values)
    sums, decays = xp.zeros((2, len(values) + 1, *values.shape[1:]), dtype=xp.float64, device=values.device)
    sums[:-1], decays[:-1] = values, decay
    links = xp.concat([links, xp.full((1,), -1, device=links.device)])
    for _ in range(len(values).bit_length()):
        if not may_be_true(links.max() >= 0):
            break
        sums += decays * sums[links]
        links, decays = links[links], decays * decays[links]
    return cast_array(sums[:-1], "float32")


def compute_n_step_returns(
    storage: LinkedStorage, indices: Array, n_step: int, gamma: float
) -> tuple[Array, Array, Array]:
    """Follow up to `n_step` links from each of `indices`, and if the storage marks them, only greedy actions.

    Returns:
        The discounted reward sum, the row to bootstrap from, and the discount on that row's value. The discount is
        zero after a termination, but not after a truncation.
    """
    xp, bootstrap_indices = get_namespace(indices), storage.next_indices[indices]
    reward = storage.reward[bootstrap_indices]
    discount = xp.full_like(reward, gamma)
    is_greedy = storage.columns.get("is_greedy")
    for _ in range(n_step - 1):
        successors = storage.next_indices[bootstrap_indices]
        if is_greedy is not None:
            successors = xp.where(is_greedy[bootstrap_indices] != 0, successors, -1)
        has_successor = successors >= 0
        if discount.ndim > 1:  # a member may terminate while its team continues
            discount *= ~storage.terminal[bootstrap_indices]
        reward += discount * storage.reward[successors]  # the sentinel row's reward is 0
        discount = xp.where(align_rows(has_successor, discount), discount * gamma, discount)
        bootstrap_indices = xp.where(has_successor, successors, bootstrap_indices)
    return reward, bootstrap_indices, discount * ~storage.terminal[bootstrap_indices]


def compute_advantages(
    storage: LinkedStorage,
    values: Array,
    gamma: float,
    gae_lambda: float,
    horizon: int | None,
    ratios: Array | None = None,
) -> Array:
    """Return generalized advantage estimates (Schulman et al. 2016), which are zero for rows without a successor.

    Args:
        values: The value of each stored row, of shape (rows,) or (rows, members).
        horizon: If set, an episode's estimates bootstrap from `values` after every `horizon` steps.
        ratios: Each action's probability under the current policy divided by that under the behavior policy. Later
            steps are then weighted as in V-trace (Espeholt et al. 2018, section 4), whose targets are
            `values + min(ratios, 1) * result`.
    """
    links = storage.next_indices[: len(values)]
    is_nonterminal = ~storage.terminal[links]
    td_errors = storage.reward[links] + gamma * is_nonterminal * values[links] - values
    decay = gamma * gae_lambda * is_nonterminal * (1 if ratios is None else ratios[links].clip(max=1))
    td_errors = td_errors * align_rows(links >= 0, td_errors)
    if horizon:
        links = get_namespace(links).where(storage.age[links] % horizon == 0, -1, links)
    return compute_discounted_sums(td_errors, decay, links)
