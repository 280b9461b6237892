"""Settings that apply to a whole run."""

from collections.abc import Callable
from pprint import pformat
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from unigym.core.parameters import Curriculum, FixedParameter, Parameter
from unigym.core.strict import StrictModel
from unigym.core.trees import map_leaves
from unigym.envs.settings.gym import GymSettings
from unigym.envs.settings.pettingzoo import PettingZooSettings
from unigym.envs.settings.unity import UnitySettings

NO_BACKEND = "offline"  # the `backend` of a run that has only a dataset


class EvaluationSettings(StrictModel):
    episodes: NonNegativeInt = 5
    """Minimum episodes per evaluation, on separate copies. With 0, or on Unity, recent training episodes are scored."""
    budget: PositiveFloat | None = None
    """Evaluation steps per training step. By default 0.06 for on-policy algorithms, and 0.25 for the others."""
    stochastic: bool = False
    """Sample actions in evaluation and inference, as Unity does by default, instead of taking the greedy ones."""
    env: str | None = None
    """A held-out environment for evaluation: an id, a PettingZoo module or a Unity build."""
    kwargs: dict[Any, Any] = Field(default_factory=dict)
    """Overrides of `gym.kwargs` in evaluation."""
    parameters: dict[str, FixedParameter] = Field(default_factory=dict)
    """Overrides of `parameters` in evaluation: constants or samplers."""
    confirm: NonNegativeInt = 20
    """Additional episodes that must also reach `target_reward` before the run stops."""
    interval: PositiveInt | None = None
    """Interval between evaluations. By default it follows from `budget`."""
    target_interval: PositiveInt | None = None
    """The default `interval` while there is a `target_reward`. By default three times an evaluation's steps."""
    copies: PositiveInt | None = None
    """Environment copies for evaluation. By default `gym.copies`, up to `episodes`."""
    max_step: PositiveInt | None = None
    """Time limit in evaluation. By default `max_step`, or else 10,000 or twice the longest early training episode."""
    recent: PositiveInt = 50
    """Window of the mean return of training episodes."""


class CheckpointSettings(StrictModel):
    seconds: PositiveFloat = 60
    """Interval between checkpoints, extended if saving would take more than 3% of it."""
    episodes: PositiveInt | None = None
    """Interval between checkpoints, replacing `seconds`."""
    steps: PositiveInt | None = None
    """Additional interval between checkpoints. On Unity, each of these is also exported."""
    keep: PositiveInt = 3
    """Number of checkpoints to keep, in addition to the best."""


class ExportSettings(StrictModel):
    value: bool = False
    """Add the output `value_estimate`, the critic's expected discounted return, to ONNX files."""


class RunSettings(StrictModel):
    algorithm: str = "ppo"
    """A registered algorithm; see `--list`."""
    backend: str = "unity"
    """`gym`, `pettingzoo`, `unity`, or a registered backend."""
    name: str | None = None
    """Name of the run. By default the date and time."""
    base_dir: str = "runs"
    """Root directory of all runs."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Random seed. By default one is generated and saved."""
    total_steps: PositiveInt | None = None
    """Step budget, summed over all agents and behaviors. The algorithm's file sets the default."""
    max_episode: PositiveInt | None = None
    """Episode budget."""
    max_seconds: PositiveFloat | None = None
    """Wall-clock budget of each start or resume."""
    target_reward: float | None = None
    """Stop when every behavior's mean evaluation return reaches this value."""
    max_step: PositiveInt | None = None
    """Time limit at which episodes are truncated."""
    frames: Annotated[int, Field(ge=1, le=64)] = 1
    """Number of consecutive observations to stack."""
    presets: bool | Literal["textbook"] = True
    """Apply the tuned preset for the environment id, if there is one. `textbook` applies the paper's settings."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """`auto`, `cpu`, `mps`, `cuda` or `cuda:N`. `auto` selects a GPU only for models large enough to benefit."""
    threads: PositiveInt | None = None
    """PyTorch CPU threads. By default chosen from the model size, up to `OMP_NUM_THREADS` or `MKL_NUM_THREADS`."""
    capture: bool = True
    """Capture updates as graphs and replay them. Disable it to step through an update in a debugger."""
    log_interval: PositiveInt | None = None
    """Interval between rows of metrics. By default 1,000, growing in long runs."""
    mlagents_tags: bool = False
    """Also write mlagents-learn's TensorBoard tags, against each behavior's own steps. A trainer file sets this."""
    wandb: str | None = None
    """Weights & Biases project to log to."""
    record: str | None = None
    """MP4 or GIF file for the rendered frames of the first environment copy."""
    record_demo: str | None = None
    """Directory in which inference saves its episodes as a Minari dataset."""
    against: list[str] = Field(default_factory=list)
    """Runs, checkpoints, ONNX files or `random`: the opposing teams in inference, or fixed opponents in self-play."""
    ray: str | None = None
    """Address of a Ray cluster, or `local` to start one on this machine."""
    ray_files: list[str] = Field(default_factory=list)
    """Further files and directories to ship to Ray nodes, beyond the modules, builds and models that settings name."""
    workers: Annotated[int, Field(ge=0, le=1024)] = 0
    """Number of rollout worker processes."""
    learners: Annotated[int, Field(ge=1, le=1024)] = 1
    """Number of data-parallel learner processes, including the trainer's own. They split each batch."""
    max_lag: PositiveInt = 4
    """On-policy, a rollout worker's transitions are dropped if its policy is older than this."""
    render_episode: NonNegativeInt | None = None
    """Render in a window from this episode on."""
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    """Environment parameters by name: constants, samplers or curricula."""
    lesson: NonNegativeInt | dict[str, NonNegativeInt | str] | None = None
    """The lesson to start at: an index for every curriculum, or an index or a name by parameter."""
    resample_episodes: PositiveInt | None = None
    """Resample parameters at this interval, for all agents together. By default each episode has its own sample."""
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    checkpoints: CheckpointSettings = Field(default_factory=CheckpointSettings)
    export: ExportSettings = Field(default_factory=ExportSettings)
    gym: GymSettings = Field(default_factory=GymSettings)
    pettingzoo: PettingZooSettings = Field(default_factory=PettingZooSettings)
    unity: UnitySettings = Field(default_factory=UnitySettings)
    backend_options: dict[Any, Any] = Field(default_factory=dict)
    """Passed unchanged to a plugin's backend."""
    behaviors: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Overrides of the model settings, including `algorithm`, by behavior name."""
    unlisted_behaviors: bool = False
    """Allow behaviors that `behaviors` omits, so that a listed but absent one is not reported as a misspelling."""

    @property
    def evaluation_env_count(self) -> int:
        """The number of environment copies for evaluation."""
        return self.evaluation.copies or min(self.gym.copies, self.evaluation.episodes)

    @property
    def uses_gym_settings(self) -> bool:
        """Whether the `gym` group describes the environment."""
        return self.backend in ("gym", "pettingzoo")

    @property
    def has_curricula(self) -> bool:
        return any(isinstance(parameter, Curriculum) for parameter in self.parameters.values())

    def describe_task(self, convert_string: Callable[[str], str] = str) -> str:
        """Serialize the settings that scores depend on. A curriculum's criteria are not among them."""
        groups = {
            "gym": {"kwargs", "wrappers", "atari"},
            "unity": {"arguments"},
            "evaluation": {"max_step", "stochastic", "env", "kwargs", "parameters"},
        }
        include: dict[str, Any] = {"max_step": True, "backend_options": True, "against": True, **groups}
        values = map_leaves(self.model_dump(include=include, exclude_defaults=True), str, convert_string)
        for name, parameter in self.parameters.items():
            stages = [item.value for item in parameter.lessons] if isinstance(parameter, Curriculum) else [parameter]
            values[f"parameters.{name}"] = [v if isinstance(v, int | float) else v.model_dump() for v in stages]
        return pformat({key: value for key, value in values.items() if value})
