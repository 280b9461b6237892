"""Check Ray runs on nodes that have their own network namespace, and none of the driver's files.

    python benchmarks/cluster.py [workers] [sweep] [seeds]

It needs Linux with unprivileged user namespaces, `unshare` and `ip`. The nodes are joined by a bridge that has no route
to anything else. In `workers` and `sweep` the only node is cut off, and a new one joins.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

CHECKOUT = Path(__file__).resolve().parents[1]
HEAD_IP = "10.77.0.1"
ADDRESS = f"{HEAD_IP}:6379"
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
TIMEOUT_SECONDS = 600

PROJECT_FILES = {
    "secret.txt": "not needed by any run",
    "levels/length.txt": "5",
    "parts/my_appo.yaml": "extends: appo",
    "parts/my_parts.py": """
from unigym.algorithms import algorithms
algorithms.register("my_appo")(type("MyAPPO", (algorithms["appo"],), {"__module__": __name__}))
""",
    "rules.py": "def compute_reward(cue, action):\n    return float(cue == action)",
    "cue.py": """
import os, pathlib, time
import gymnasium, rules

class Cue(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, delay=0):
        self.length, self.delay = int(pathlib.Path("levels/length.txt").read_text()), delay
        if delay:  # only in trials
            assert not os.path.exists("secret.txt") and os.environ["CUDA_VISIBLE_DEVICES"] == "-1"

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        time.sleep(self.delay)
        self.time += 1
        return self.cue, rules.compute_reward(self.cue, action), self.time >= self.length, False, {}
""",
}


def run_commands(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)


def wait_until(condition: Callable[[], object], description: str) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"Timed out before {description}."
        time.sleep(0.2)
    print(f"--- {description}", flush=True)


def start_ray(ip: str, *arguments: str) -> None:
    """Call `ray start` without what would address other hosts: its API server, TPU detection and route lookup."""
    from ray._private import ray_constants, services
    from ray._private.node import Node
    from ray.scripts.scripts import start

    options = [f"--node-ip-address={ip}", '--resources={"TPU": 0}', "--object-store-memory=200000000", "--num-gpus=0"]
    with (
        patch.object(Node, "start_api_server"),
        patch.object(services, "node_ip_address_from_perspective", return_value=ip),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", True),
    ):
        start.main([*options, "--disable-usage-stats", *arguments], standalone_mode=False)


def serve_node(ip: str, root: str) -> None:
    """Runs in the node's namespaces. An empty file system hides the driver's project, home and temporary files."""
    os.chdir("/")
    run_commands(f"mount -t tmpfs node {root}", "mount -t tmpfs node /dev/shm")
    Path(os.environ["TMPDIR"]).mkdir()
    Path.home().mkdir()
    print(flush=True)
    input()  # until the link exists
    run_commands("ip link set lo up", f"ip address add {ip}/24 dev eth0", "ip link set eth0 up")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    start_ray(ip, f"--address={ADDRESS}", "--num-cpus=1", "--block")


class Cluster:
    """A head without CPUs, and one other node at a time."""

    def __init__(self, root: Path) -> None:
        self.root, self.node_count = root, 0
        run_commands("ip link set lo up", "ip link add name bridge0 type bridge", "ip link set bridge0 up")
        run_commands(f"ip address add {HEAD_IP}/24 dev bridge0")
        subprocess.run([sys.executable, __file__, "--head"], check=True, stdout=subprocess.DEVNULL)
        self.add_node()

    def add_node(self) -> None:
        self.node_count += 1
        command = [*UNSHARE, sys.executable, __file__, "--node", f"10.77.0.{self.node_count + 1}", str(self.root)]
        self.node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.node.stdout.readline()
        link = f"veth{self.node_count}"
        run_commands(f"ip link add name {link} type veth peer name eth0 netns {self.node.pid}")
        run_commands(f"ip link set {link} master bridge0 up")
        self.node.stdin.write(b"\n")
        self.node.stdin.close()

    def replace_node(self) -> None:
        """Cut the link first, so that no connection is closed in an orderly way."""
        run_commands(f"ip link set veth{self.node_count} down")
        self.node.kill()
        self.node.wait()
        self.add_node()


class Command:
    """The unigym command line, running on the head."""

    def __init__(self, arguments: str) -> None:
        command = [sys.executable, CHECKOUT / "run.py", *arguments.split(), "--ray", ADDRESS, "--seed", "1"]
        self.process = subprocess.Popen(command)

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        wait_until(lambda: self.process.poll() is not None or condition(), description)
        assert self.process.poll() is None, "The command has exited."


def count_in_log(run: Path, text: str) -> int:
    return (run / "log.txt").read_text().count(text) if (run / "log.txt").exists() else 0


def read_summary(run: Path) -> dict:
    return json.loads((run / "summary.json").read_bytes())


def read_episode_times(run: Path) -> list[float]:
    import unigym

    logs = unigym.read_logs(run)
    return logs["seconds"][logs["name"] == "episode/return"].tolist()


def check_workers(cluster: Cluster) -> None:
    """A plugin and a Unity build reach both nodes, and both players' logs return."""
    run, temporary_directory = Path("runs/Env/my_appo/workers"), Path(os.environ["TMPDIR"])
    command = Command("--plugin parts/my_parts.py -a my_appo -e build/Env --workers 1 -n workers --total-steps 1e9")
    command.wait_until(lambda: any(temporary_directory.glob("*/worker-0/Player-0.log")), "the first log has arrived")
    cluster.replace_node()
    command.wait_until(lambda: count_in_log(run, "has joined") == 2, "a worker has started on the new node")
    command.process.send_signal(signal.SIGTERM)
    assert command.process.wait() == 128 + signal.SIGTERM
    assert count_in_log(run, "was lost") == 1 and read_summary(run)["steps"]
    for number in (0, 1):
        assert "Mock player starting" in (run / f"logs/worker-{number}/Player-0.log").read_text()


def check_sweep(cluster: Cluster) -> None:
    """Modules, data, a loaded run and an expert reach the trials. One resumes on a new node, and both return."""
    import unigym

    settings = {"rollout": 128, "gym": {"copies": 4}, "evaluation": {"interval": 256}, "target_reward": 5}
    expert, _ = unigym.train("cue:Cue", name="expert", seed=1, quiet=True, **settings)
    Path("sweep.yaml").write_text("grid: {gym.kwargs.delay: [0.05, 0.0001]}\nconfirm: 0")
    command = Command(
        f"-g cue:Cue --sweep sweep.yaml -n search --load {expert.absolute()} --demo expert --total-steps 400 "
        "--set ray_files=[levels] --set checkpoints.steps=40 --set evaluation.episodes=0 --set demo_episodes=4 "
        "--set cloning.warm_start=5 --gym-agents 4"
    )
    first, second = (Path(f"runs/Cue/ppo/search-trial{number}") for number in (1, 2))
    command.wait_until(lambda: any(first.glob("agent/checkpoint-*.pt")), "a checkpoint has arrived")
    cluster.replace_node()
    assert not (first / "summary.json").exists()
    first_times = read_episode_times(first)[:8]
    assert command.process.wait() == 0
    assert read_episode_times(first)[:8] == first_times, "The trial has restarted instead of resuming."
    for run in (first, second):
        assert read_summary(run)["steps"] == 400 and (run / "report.html").is_file()
        assert len(read_episode_times(run)) == 80
        assert unigym.evaluate(run, episodes=4, gym={"kwargs": {"delay": 0}}).mean_return == 5
    assert f"load: {expert.absolute()}\n" in Path("runs/sweeps/search/config.yaml").read_text()


def check_seeds(_cluster: Cluster) -> None:
    """A script's seed trains on a build with an absolute path, and resumes on the driver."""
    import unigym

    unity = {"build": os.path.abspath("build/Env.exe")}
    ((run, summary),) = unigym.train(unity=unity, seed=[3], name="seeds", ray=ADDRESS, total_steps=300)
    assert summary["steps"] >= 300 and any(run.glob("*/policy.onnx")) and (run / "logs/Player-0.log").is_file()
    assert unigym.train(resume=True, name=run.name, total_steps=600, quiet=True).summary["steps"] >= 600


CHECKS = {"workers": check_workers, "sweep": check_sweep, "seeds": check_seeds}


def run_checks(root: Path, names: list[str]) -> None:
    """Runs in the head's namespaces."""
    sys.path.insert(0, str(CHECKOUT / "tests"))
    from mock_unity import create_build

    run_commands("mount -t tmpfs head /dev/shm")
    for directory in ("home", "tmp", "project/levels", "project/parts"):
        (root / directory).mkdir(parents=True)
    os.chdir(root / "project")
    sys.path.insert(0, os.getcwd())
    for name, text in PROJECT_FILES.items():
        Path(name).write_text(text)
    create_build("build", "ball", agents=4)
    cluster = Cluster(root)
    for name in names:
        CHECKS[name](cluster)
        print(f"--- {name}: passed", flush=True)


def main() -> None:
    match sys.argv[1:]:
        case ["--head"]:
            start_ray(HEAD_IP, "--head", "--num-cpus=0", "--include-dashboard=false", "--no-monitor")
        case ["--node", ip, root]:
            serve_node(ip, root)
        case ["--driver", root, *names]:
            run_checks(Path(root), names)
        case names if set(names) <= CHECKS.keys():
            with tempfile.TemporaryDirectory() as root:
                variables = {"HOME": f"{root}/home", "TMPDIR": f"{root}/tmp", "RAY_TMPDIR": f"{root}/tmp"}
                variables |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": secrets.token_hex()}
                variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # no route lookup in Ray's subprocesses either
                variables |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "3000"}
                command = [*UNSHARE, "--map-root-user", sys.executable, __file__, "--driver", root, *(names or CHECKS)]
                sys.exit(subprocess.run(command, env=os.environ | variables).returncode)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
