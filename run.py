"""Train or run a reinforcement-learning policy on Unity ML-Agents, Gymnasium or PettingZoo.

Usage:
  unigym [options] [--set KEY=VALUE]... [--plugin FILE]... [--against RUN]... [CONFIG]
  unigym --compare RUN...

Examples:
  unigym -a sac -g CartPole-v1
  unigym -a ppo -e build/Env.exe
  unigym -a ppo -e build/Env.exe --inference
  unigym -a ppo -u
  unigym --inference model.onnx -e build/Env.exe

Environment:
  -g, --gym-env ID          A Gymnasium id, or module:Id from the working directory.
  --gym                     Use Gymnasium, which -g implies.
  --pettingzoo MODULE       A PettingZoo environment, such as mpe2.simple_spread_v4.
  --gym-agents N            Copies of the Gymnasium or PettingZoo environment.
  --gym-env-seed N          The environment's seed. By default the run's.
  --env-python PATH         Run the environment under another Python interpreter.
  -e, --env PATH            A Unity build: the executable, with or without its extension, or its directory.
  -u, --unity               Wait for Play in the Unity editor. This is the default.
  -p, --port N              Unity's port. By default any free one for builds, and 5004 for the editor.
  --num-envs N              Unity players to launch.
  --graphic                 Show the Unity window.
  --sampler FILE            Randomized environment parameters.
  --lesson N                Start every curriculum at this lesson, counted from 0.
  --max-step N              Truncate episodes after N decisions.

Settings (in increasing precedence: the algorithm's file, a preset, env_config.py, your file, --set, the flags):
  -a, --algorithm NAME      By default ppo.
  -c, --config-file FILE    A YAML file of settings, or an mlagents-learn trainer file. The same as CONFIG.
  --set KEY=VALUE           One setting, such as gamma=0.9, memory=true or gym.kwargs.g=9.81.
  --seed N                  The random seed. A list such as 1,2,3 trains one run per seed and compares them.
  --device NAME             One of auto, cpu, cuda and mps.
  --fill-in                 Warm up until one batch is stored.
  --noop-choose             Warm up with random actions instead of zeros.
  --demo PATH               Demonstrations or an offline dataset: Unity .demo files, a Minari dataset, or a run.
  --plugin FILE             A Python file that registers algorithms, reward modules, encoders, buffers or backends.

Run:
  -n, --name NAME           By default the date and time.
  --base-dir DIR            The root directory of all runs. By default runs.
  --load NAME               Initialize the weights from a run (name or directory) or a checkpoint file.
  --check                   Play random and no-op actions briefly, print what is wrong, and train nothing.
  --resume                  Continue the named or the latest run.
  -i, --inference           Run the best checkpoint of the named, loaded or latest run, without training.
  --stochastic              Sample actions in inference and evaluation, as Unity does by default.
  --against RUN             The run, ONNX file or random that controls the opposing team, or joins self-play's pool.
  --record-demo DIR         With --inference: save the episodes as a Minari dataset.
  --export                  Export the checkpoint that inference would run as an ONNX file.
  --output FILE             Where --export writes.
  --total-steps N           Stop after N decisions.
  --max-seconds N           Stop after N seconds.
  --max-episode N           Stop after N episodes.
  --target-reward R         Stop when the mean evaluation return reaches R; none disables a preset's target.
  -s, --save-frequency N    Episodes between checkpoints. By default checkpoints are time-based.
  --render-episode N        Render in a window from episode N on.
  --record FILE             Record a video as MP4 or GIF.
  --profile                 Print the time per phase and the slowest functions.

Parallel training:
  --workers N               Rollout worker processes.
  --learners N              Data-parallel learners, which split each batch. By default 1.
  --ray ADDRESS             Run on a Ray cluster; local starts one on this machine.
  --sweep FILE              Run a hyperparameter search.

As in mlagents-learn:
  --run-id NAME             The same as --name.
  --results-dir DIR         The same as --base-dir.
  --initialize-from NAME    The same as --load.
  --base-port N             The same as --port.
  --no-graphics             No window, which is the default in training.
  --time-scale X            By default 20 in training and 1 in inference.
  --num-areas N             Training areas in each player.
  --timeout-wait SECONDS    Timeout for a build to connect or respond.
  --torch-device NAME       The same as --device.
  --width N                 The window's width.
  --height N                The window's height.
  --quality-level N         Unity's graphics quality.
  --target-frame-rate N     Unity's Application.targetFrameRate.
  --capture-frame-rate N    Unity's Time.captureFramerate.
  --max-lifetime-restarts N  Restarts for each player.
  --env-args                Pass all remaining arguments to the build.

Accepted for compatibility with mlagents-learn, and ignored with a warning:
  --force
  --deterministic
  --debug
  --train
  --no-graphics-monitor
  --restarts-rate-limit-n N
  --restarts-rate-limit-period-s N

Other:
  --compare                 Write an HTML page that compares runs.
  -q, --quiet               Print only warnings and errors.
  --list                    List the registered components and their source files.
  --version                 Show the version.
  -h, --help                Show this help.
"""

import gc
import os
import re
import sys
from typing import Any

from docopt import DocoptExit, docopt

from unigym.core.errors import UsageError, report_error, suggest_name

_FILE_FLAGS = ("CONFIG", "--config-file", "--sampler", "--sweep", "--plugin", "RUN", "--output")


def _join_split_values(arguments: list[str]) -> list[str]:
    """Rejoin lists that the shell split, as Windows PowerShell does at commas and every shell does at spaces."""
    if "-encodedCommand" in arguments:
        raise UsageError("PowerShell read {...} as a script block. Use --set memory=true, or quote the argument.")
    joined: list[str] = []
    for argument in arguments:
        flag, value = ["", "", *joined][-2:]
        if flag not in ("--set", "--seed"):
            flag, _, value = value.partition("=")
        is_number_list = re.fullmatch(r"([\w.]+=)?[0-9][0-9,]*", value) and re.fullmatch(r"[0-9][0-9,]*", argument)
        is_open_list = "=[" in value and value.count("[") > value.count("]") and not argument.startswith("--")
        if flag in ("--set", "--seed") and (is_number_list or is_open_list):
            joined[-1] = f"{joined[-1].removesuffix(',')},{argument}"
        else:
            joined.append(argument)
    return joined


def parse_arguments(argv: list[str]) -> dict[str, Any]:
    """Return the docopt options for `argv`, which excludes the program name."""
    end = argv.index("--env-args") if "--env-args" in argv else len(argv)
    try:
        options = docopt(__doc__, _join_split_values(argv[:end])) | {"--env-args": argv[end + 1 :]}
    except DocoptExit as error:
        flags = set(re.findall(r"(?<!\w)--?[a-z][a-z-]*", __doc__))
        for flag in (argument.partition("=")[0] for argument in argv[:end]):
            if flag not in flags and (flag.startswith("--") or (flag.startswith("-") and f"-{flag}" in flags)):
                raise UsageError(f"There is no option {flag}. {suggest_name(flag, flags)}") from None
        if "unmatched" in (message := str(error).splitlines()[0]):
            message = "An option is repeated, or there is an unexpected argument. Quote a path that has spaces"
        raise UsageError(f"{message}. See --help.") from None
    for flag in _FILE_FLAGS:  # only POSIX shells expand ~, and not within quotes or after =
        if paths := options[flag]:
            options[flag] = os.path.expanduser(paths) if isinstance(paths, str) else [*map(os.path.expanduser, paths)]
    if str(options["CONFIG"]).lower().endswith((".onnx", ".pt")) and not options["--load"]:
        options["--load"], options["CONFIG"] = options["CONFIG"], None
    return options


def main() -> int:
    sys.path.insert(0, os.getcwd())  # for module:Id
    gc.set_threshold(100_000)  # with the default, scanning PyTorch's objects takes a tenth of the start-up time
    try:
        options = parse_arguments(sys.argv[1:])
        from unigym.cli.commands import execute_command
    except (UsageError, KeyboardInterrupt) as error:
        return report_error(error)
    return execute_command(options)


if __name__ == "__main__":
    sys.exit(main())
