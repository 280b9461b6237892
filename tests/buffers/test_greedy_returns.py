import numpy as np
from episode_generator import SPEC

from unigym.buffers.returns import compute_n_step_returns
from unigym.buffers.storage import LinkedStorage


def test_n_step_return_ends_before_an_exploratory_action():
    storage = LinkedStorage(SPEC, 0, 8, ring=True)
    storage.next_indices[:5], storage.reward[:5] = [1, 2, 3, 4, -1], [0, 1, 2, 4, 8]
    storage.get_or_add_column("is_greedy")[:5] = [0, 1, 0, 1, 1]
    rewards, bootstrap_indices, discounts = compute_n_step_returns(storage, np.arange(3), 3, 0.5)
    assert rewards.tolist() == [1 + 0.5 * 2, 2, 4 + 0.5 * 8]
    assert (bootstrap_indices.tolist(), discounts.tolist()) == ([2, 2, 4], [0.25, 0.5, 0.25])
