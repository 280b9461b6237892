"""Settings that format 1 lacks take the values that reproduce its runs."""

import pytest

from unigym.checkpoints.migrations.format_1_settings import migrate_settings


def test_only_missing_settings_of_the_algorithm_are_added():
    migrated = migrate_settings({"target_kl": 0.1}, {"target_kl", "normalize_rewards"})
    assert migrated == {"target_kl": 0.1, "normalize_rewards": False}


@pytest.mark.parametrize("name", ["icm", "rnd"])
@pytest.mark.parametrize(("stored", "expected_window"), [({"strength": 2}, 0), ({"revisit_window": 5}, 5)])
def test_curiosity_rewards_revisits_unless_a_window_is_stored(name, stored, expected_window):
    rewards = migrate_settings({"rewards": {name: stored, "gail": {}}}, ())["rewards"]
    assert rewards == {name: stored | {"revisit_window": expected_window}, "gail": {}}
