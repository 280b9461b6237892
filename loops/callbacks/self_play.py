"""Logging and saving self-play."""

from typing import Any

from unigym.loops.callbacks.base import Callback
from unigym.loops.self_play.league import League
from unigym.loops.state import TrainerState


class SelfPlayCallback(Callback):
    """Saves the league, and reports the Elo ratings."""

    def __init__(self, league: League) -> None:
        self.league, self.pools = league, league.pools

    def on_step(self, state: TrainerState) -> None:
        state.ratings = {name: pool.rating for name, pool in self.pools.items()}

    def get_metrics(self, behavior: str) -> dict[str, float]:
        return {"elo": self.pools[behavior].rating} if behavior in self.pools else {}

    def on_training_end(self, state: TrainerState) -> None:
        for behavior, entry in state.summary["behaviors"].items():
            entry |= self.get_metrics(behavior)
            if behavior in self.pools and (ratings := self.pools[behavior].get_fixed_ratings()):
                entry["opponent_elo"] = ratings

    def state_dict(self) -> dict[str, Any]:
        return self.league.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.league.load_state_dict(state)
