"""A trained model for use in the caller's own loop."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unigym.algorithms.values import compute_state_values
from unigym.checkpoints.schema import Checkpoint
from unigym.core.batch import Action, EncoderInput
from unigym.core.errors import UsageError
from unigym.core.types import Actions, Rows
from unigym.envs.gym.normalization import WrapperStatistics
from unigym.envs.gym.sharded import convert_tensors
from unigym.envs.gym.trajectories import decode_actions, encode_actions
from unigym.experiments.policy_inputs import InputConverter, Inputs
from unigym.loops.models import load_model
from unigym.loops.runners import PolicyRunner, SamplingRunner
from unigym.nets.actors import SquashedActor
from unigym.nets.layers import evaluation_mode
from unigym.settings.run import RunSettings
from unigym.wrappers.frame_stack import push_frame
from unigym.wrappers.grid_memory import GridTransform


class Policy:
    """Maps observations to actions, with the preprocessing that was used in training. It can be pickled.

    For Gymnasium and PettingZoo, observations and actions are elements of the environment's spaces, and a batch is
    laid out as in a `VectorEnv`. For other backends, an observation is a list with one array per sensor, and an action
    is the pair (continuous, discrete); in a batch, each array has a leading batch axis.

    With memory or stacked frames, row i of each batch is the same agent, whose state the policy carries.

    Attributes:
        spec: The shapes of the model's observations and actions.
        frame_stacks: The model's latest input, one array per sensor.
    """

    def __init__(self, checkpoint: Checkpoint, run: RunSettings, source: Path) -> None:
        self.checkpoint, self.run, self.source, self.spec = checkpoint, run, source, checkpoint.spec
        with torch.random.fork_rng(devices=[]):
            self.model = load_model(checkpoint, run)
        self._runners = {True: PolicyRunner(self.model), False: SamplingRunner(self.model)}
        self._runners[False].recurrent_state = self._runners[True].recurrent_state
        self._converter = InputConverter(
            self.spec, interface := convert_tensors(checkpoint.interface), checkpoint.settings.get("critic_only", ())
        )
        grid_arguments = (interface["spaces"] or [])[5:]  # appended by GridMemory
        self._grid_transform = GridTransform(*grid_arguments[0]) if grid_arguments else None
        self._is_stateful = bool(self.model.memory_size or self._grid_transform or self.spec.sensors[0].frames > 1)
        self.reset()

    def __call__(self, observation: Any, mask: Any = None, *, deterministic: bool = True) -> Any:
        """Return the action for one observation. `mask` is as in `predict`, without the batch axis."""
        inputs = self._converter.convert_elements([observation], None if mask is None else [mask])
        actions, encoder = self._select_actions(inputs, None, deterministic), self._converter.encoder
        return encoder.action_decoder.decode(actions)[0] if encoder else (actions.continuous[0], actions.discrete[0])

    def predict(
        self, observations: Any, deterministic: bool = True, *, masks: Any = None, episode_starts: Any = None
    ) -> Any:
        """Return a batch of actions, and advance the agents' state.

        Args:
            observations: A batch, or for Gymnasium also a list of observations.
            deterministic: Take the greedy actions. Otherwise sample, with PyTorch's global generator.
            masks: Shape (batch, sum of branch sizes), true for allowed actions. Required if training used masks,
                unless the observations contain them.
            episode_starts: Shape (batch,), true for the agents that start a new episode.
        """
        inputs = self._converter.convert_batch(observations, masks)
        actions, encoder = self._select_actions(inputs, episode_starts, deterministic), self._converter.encoder
        return decode_actions(encoder.action_decoder, actions) if encoder else tuple(actions)

    def compute_values(self, observations: Any, *, masks: Any = None, episode_starts: Any = None) -> np.ndarray:
        """Return the critic's expected discounted returns, (batch,), in the unit of the environment's rewards.

        The arguments are as in `predict`, which should be called afterwards, since this does not advance the state.
        """
        inputs, mask = self._build_tensors(observations, masks, episode_starts)
        with torch.no_grad(), evaluation_mode(self.model.algorithm):
            return compute_state_values(self.model.algorithm, inputs, mask).cpu().numpy()

    def compute_log_probs(
        self, observations: Any, actions: Any, *, masks: Any = None, episode_starts: Any = None
    ) -> np.ndarray:
        """Return the log-probabilities of a batch of `actions`, (batch,), without advancing the state.

        A density is in the environment's action units. A Gaussian's is that before clipping to the bounds.
        """
        algorithm, encoder = self.model.algorithm, self._converter.encoder
        if not algorithm.actor.is_stochastic:
            raise UsageError(f"{self.model.algorithm_name} learns no distribution, so it has no log-probabilities.")
        inputs, mask = self._build_tensors(observations, masks, episode_starts)
        continuous, discrete = encode_actions(encoder.action_decoder, actions, len(mask)) if encoder else actions
        continuous = torch.as_tensor(continuous, dtype=torch.float32, device=mask.device)
        log_jacobian = continuous.new_tensor([(high - low) / 2 or 1 for low, high in self.spec.bounds]).log().sum()
        if isinstance(algorithm.actor, SquashedActor):
            continuous = continuous.clamp(-1 + 1e-6, 1 - 1e-6)
            log_jacobian, continuous = log_jacobian + (1 - continuous.square()).log().sum(1), continuous.atanh()
        with torch.no_grad(), evaluation_mode(algorithm):
            distribution = algorithm.actor(algorithm.encoder.step(inputs)[0], mask)
            action = Action(continuous, torch.as_tensor(discrete, device=mask.device))
            return (distribution.log_prob(action) - log_jacobian).cpu().numpy()

    def reset(self) -> None:
        """Start a new episode for every agent: clear the recurrent state, the frame stacks and the grid memory."""
        self.frame_stacks: tuple[np.ndarray, ...] = ()
        self._grid_state: dict[str, np.ndarray] = {}

    def restore_wrappers(self, env: Any) -> None:
        """Load the saved statistics into the normalization wrappers of `env`, and freeze them.

        The policy then expects the observations of `env`, and no longer normalizes them itself.

        Args:
            env: A Gymnasium environment with the wrappers that the policy was trained with.
        """
        converter = self._converter
        if saved := converter.interface.get("wrapper_statistics"):
            statistics = WrapperStatistics(env)
            statistics.load_state_dict(saved)
            statistics.freeze()
            converter.normalization, converter.unsupported_wrapper = (), None

    def __getstate__(self) -> tuple[Any, ...]:
        """The model is rebuilt from its checkpoint, since captured functions cannot be pickled."""
        preprocessing = self._converter.normalization, self._converter.unsupported_wrapper
        episodes = self.frame_stacks, self._grid_state, self._runners[True].recurrent_state
        return (self.checkpoint, self.run, self.source), preprocessing, episodes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        arguments, preprocessing, (frame_stacks, grid_state, recurrent_state) = state
        Policy.__init__(self, *arguments)
        self._converter.normalization, self._converter.unsupported_wrapper = preprocessing
        self.frame_stacks, self._grid_state = frame_stacks, grid_state
        self._runners[True].recurrent_state |= recurrent_state

    def _select_actions(self, inputs: Inputs, episode_starts: Any, is_greedy: bool) -> Actions:
        rows, runner = self._build_rows(inputs, episode_starts, self._grid_state), self._runners[bool(is_greedy)]
        self.frame_stacks = rows.obs
        runner.reset_recurrent_state(rows)
        return runner.clip_actions(runner.compute_actions(rows))

    def _build_rows(self, inputs: Inputs, episode_starts: Any, grid_state: dict[str, np.ndarray]) -> Rows:
        (obs, masks), stacks = inputs, self.frame_stacks if self._is_stateful else ()
        count = len(masks)
        first = np.full(count, not stacks) | np.asarray(False if episode_starts is None else episode_starts, bool)
        if stacks and len(stacks[0]) != count:
            raise UsageError(f"The policy has the state of {len(stacks[0])} agents, and got {count}. Call reset first.")
        rows = Rows(np.arange(count), obs, np.zeros(count), first, np.zeros(count, bool), masks)
        if self._converter.encoder and self._grid_transform:
            rows = self._grid_transform.transform_rows(self._converter.encoder.spec, rows, grid_state)
        stacks = tuple(map(np.copy, stacks)) or tuple(np.zeros((count, *s.shape), s.dtype) for s in self.spec.sensors)
        for stack in stacks:
            stack[first] = 0
        return rows._replace(obs=tuple(push_frame(s, frame) if frame.size else s for s, frame in zip(stacks, rows.obs)))

    def _build_tensors(self, observations: Any, masks: Any, episode_starts: Any) -> tuple[EncoderInput, torch.Tensor]:
        inputs = self._converter.convert_batch(observations, masks)
        rows = self._build_rows(inputs, episode_starts, deepcopy(self._grid_state))
        memory = np.zeros((rows.size, self.model.memory_size), np.float32)
        if memory.size and not rows.first.all():
            memory[~rows.first] = self._runners[True].get_memory(rows.take(~rows.first))
        *obs, memory_tensor, mask = (
            torch.as_tensor(x, device=self.model.device) for x in (*rows.obs, memory, rows.mask)
        )
        return EncoderInput(tuple(obs), memory_tensor), mask
