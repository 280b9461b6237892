"""Each trainer's Python: its path, installation and package versions."""

import functools
import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path

from process import BenchmarkError
from tasks import BENCHMARK_DIRECTORY

ROOT = BENCHMARK_DIRECTORY / ".peers"
PACKAGES = {"sb3": ["stable-baselines3", "sb3-contrib"], "sbx": ["sbx-rl"]}
# The peers get our versions of these, so that only the trainer differs.
SHARED = ["gymnasium", "mujoco"]
REPORTED = ["unigym", "stable-baselines3", "sb3-contrib", "sbx-rl", "jax", "mlagents", "ray", "torch", "gymnasium"]


def get_python(name: str) -> Path:
    return Path(sys.executable) if name == "unigym" else ROOT / name / "bin" / "python"


def install_peer(name: str) -> None:
    if name == "unigym":
        return
    marker = ROOT / name / "installed"
    if not marker.exists():
        print(f"Installing {name}", file=sys.stderr)
        shutil.rmtree(ROOT / name, ignore_errors=True)
        if name == "mlagents":
            install_mlagents()
        elif name == "rllib":  # It pins a Gymnasium of its own.
            subprocess.check_call([sys.executable, "-m", "venv", ROOT / name])
            run_pip(name, pin_version("torch"))
            run_pip(name, pin_version("ray").replace("==", "[rllib]=="))
        else:
            torch, *shared = [pin_version(package) for package in ["torch", *SHARED]]
            subprocess.check_call([sys.executable, "-m", "venv", ROOT / name])
            run_pip(name, torch)
            run_pip(name, *PACKAGES[name], *shared, "imageio", "packaging")  # Gymnasium's MuJoCo needs the last two.
        marker.touch()
    if name == "mlagents":
        listen_on_loopback()


def pin_version(package: str) -> str:
    try:
        return f"{package}=={importlib.metadata.version(package).partition('+')[0]}"
    except importlib.metadata.PackageNotFoundError:
        raise BenchmarkError(f'{package} is missing. Run: pip install -e ".[benchmarks]"') from None


def run_pip(name: str, *packages: str) -> None:
    subprocess.check_call([get_python(name), "-m", "pip", "install", "--quiet", *packages])


def install_mlagents() -> None:
    if not shutil.which("micromamba"):
        raise BenchmarkError(
            "mlagents needs Python 3.10.12, which is installed with micromamba. Put micromamba on the PATH."
        )
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", ROOT / "mlagents", "--channel", "conda-forge"]
    subprocess.check_call([*create, "python=3.10.12", "pip", "pytorch-cpu", "numpy=1.23.5"])
    run_pip("mlagents", "mlagents==1.1.0", "setuptools<80")


def listen_on_loopback() -> None:
    """As released, mlagents-learn takes unauthenticated connections on every interface."""
    server = ROOT / "mlagents/lib/python3.10/site-packages/mlagents_envs/rpc_communicator.py"
    source = server.read_text()
    if '"[::]:"' in source:
        server.write_text(source.replace('"[::]:"', '"127.0.0.1:"'))
    if 'add_insecure_port("127.0.0.1:"' not in server.read_text():
        raise BenchmarkError(f"Cannot confine mlagents-learn to loopback: {server} is not as expected.")


def run_python(name: str, code: str) -> str:
    return subprocess.check_output([get_python(name), "-c", code], text=True, cwd=ROOT)


@functools.cache
def has_cuda() -> bool:
    return run_python("unigym", "import torch; print(torch.cuda.is_available())").strip() == "True"


@functools.cache
def describe_installation(name: str) -> dict:
    """Return the package versions. The import warms the file cache for the timed runs."""
    run_python(name, "import torch")
    listing_code = (
        "import json, importlib.metadata as m; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    )
    installed = {
        package.replace("_", "-"): version for package, version in json.loads(run_python(name, listing_code)).items()
    }
    return {"versions": {package: installed[package] for package in REPORTED if package in installed}}
