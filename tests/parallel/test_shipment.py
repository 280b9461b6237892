"""Shipping files to workers, which are subprocesses here. Deleting the originals stands in for another disk."""

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

from unigym.core.errors import UnigymError, UsageError
from unigym.core.plugins import ImportContext
from unigym.parallel import host, scheduler, shipment
from unigym.parallel.directory_sync import DirectoryReceiver, DirectorySelection
from unigym.parallel.host import get_log_directory
from unigym.parallel.pool import WorkerPool
from unigym.parallel.scheduler import Job, JobScheduler
from unigym.parallel.shipment import (
    Shipment,
    UntranslatedString,
    pickle_for_worker,
    restore_driver_paths,
    upload_shipment,
)
from unigym.settings.run import RunSettings

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="nodes with another disk run Linux")


class Caller:
    def __init__(self, function):
        self.call = function

    def close(self):
        if directory := get_log_directory():
            with (directory / "Player.log").open("a") as file:
                file.write(" closed")


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """A function that returns a pool with the given paths shipped. The archive is unpacked by Ray's own code."""
    packaging = pytest.importorskip("ray._private.runtime_env.packaging")

    @contextmanager
    def unpack_archive(path):
        packaging.unzip_package(str(path), str(tmp_path / "node"), False, False)
        yield "uri"

    def open_pool(*names, **options):
        pool = stack.enter_context(WorkerPool())
        files = Shipment(Path("runs").absolute(), paths={Path(os.path.abspath(name)) for name in names}, **options)
        pool.manifest = stack.enter_context(upload_shipment(files))
        return pool

    monkeypatch.setattr(shipment, "upload_archive", unpack_archive)
    monkeypatch.syspath_prepend(tmp_path / "node")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with ExitStack() as stack:
        yield open_pool


def call_in_worker(pool, function):
    return pool.start_worker(partial(Caller, function)).submit("call").result()


def write_files(*names, size=1):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("1" * size)


def test_worker_uses_the_originals_if_it_has_them_and_otherwise_the_copy(ship, tmp_path):
    def read_files(absolute_path, unrelated_path):
        import level

        contents = [Path(path).read_text() for path in ("../data/map", absolute_path)]
        return os.getcwd(), contents, level.SIZE, os.access("build/Env", os.X_OK), unrelated_path

    write_files("../data/map", "build/Env", "unlisted")
    Path("build/Env").chmod(0o755)
    Path("level.py").write_text("SIZE = 3")
    pool = ship("../data", "build/Env", "level.py")
    assert call_in_worker(pool, os.getcwd) == os.getcwd()

    shutil.rmtree("../data"), shutil.rmtree("build"), os.remove("level.py")
    directory, *values = call_in_worker(pool, partial(read_files, str(tmp_path / "data/map"), sys.executable))
    assert Path(directory).is_relative_to(tmp_path / "node") and values == [["1", "1"], 3, True, sys.executable]
    with pytest.raises(UnigymError, match=r"(?s)'unlisted'.*list them in ray_files"):
        call_in_worker(pool, Path("unlisted").read_text)


def test_joined_paths_are_translated_and_names_are_not(ship):
    write_files("level.json")
    path = Path.cwd() / "level.json"
    pool = ship("level.json")
    path.unlink()
    assert call_in_worker(pool, path.read_text) == "1"
    assert call_in_worker(pool, partial(str, UntranslatedString(path))) == str(path)


def test_task_is_the_same_on_the_driver_and_on_a_node(ship):
    def describe_task(kwargs):
        return RunSettings(gym={"kwargs": kwargs}).describe_task(restore_driver_paths)

    write_files("a level.json")
    describe = partial(describe_task, {"levels": [os.path.abspath("a level.json")]})
    pool = ship("a level.json")
    os.remove("a level.json")
    assert call_in_worker(pool, describe) == describe()


def test_hidden_and_generated_files_and_link_cycles_are_skipped(ship):
    write_files("a.py", ".env", ".git/config", "__pycache__/a.pyc", "venv/pyvenv.cfg", "runs/log", "../outside/map")
    Path("linked").symlink_to("../outside")
    Path("cycle").symlink_to(".")
    assert {os.path.relpath(path) for path in ship(".").manifest.stamps} == {"a.py", "linked/map"}


@pytest.mark.parametrize("name", [".", ".."])
def test_home_directory_is_rejected(ship, monkeypatch, name):
    monkeypatch.setenv("HOME", os.getcwd())
    with pytest.raises(UsageError, match="includes the home directory"):
        ship(name)


def test_oversized_path_is_used_where_the_node_has_it(ship, monkeypatch, caplog):
    monkeypatch.setattr(shipment, "MAX_SHIPMENT_BYTES", 2**20)
    write_files("small")
    write_files("medium", size=400_000)
    write_files("large/a", "large/b", size=350_000)
    pool = ship("small", "medium", "large")
    assert {Path(path).name for path in pool.manifest.stamps} == {"small", "medium"}
    assert "large is not shipped" in caplog.text
    os.remove("small")
    assert call_in_worker(pool, partial(os.path.getsize, "large/b")) == 350_000
    shutil.rmtree("large")
    with pytest.raises(UnigymError, match=r"does not have .*large. At most"):
        call_in_worker(pool, os.getcwd)


def test_retry_gets_the_outputs_that_were_sent_and_returns_them_with_driver_paths(ship):
    def train(base_directory):
        run = Path(base_directory, "run")
        if (run / "checkpoint-1").exists():
            (run / "checkpoint-1").rename(run / "checkpoint-2")
            (run / "config.yaml").write_text(base_directory)
            print(base_directory)
            return base_directory, sorted(os.listdir(run))
        write_files(run / "checkpoint-1")
        scheduler.send_outputs()
        write_files(run / "unsent")
        os._exit(1)

    pool, base_directory, futures = ship(has_outputs=True), os.path.abspath("runs"), []
    next(Path("runs").glob(".ray-*")).unlink()
    job = Job(
        "job", partial(train, base_directory), futures.append, None, 1, DirectorySelection(base_directory, ["run"])
    )
    JobScheduler(pool, [{}]).run_jobs(iter([job]), 1)
    node_directory, names = futures[0].result()
    assert node_directory != base_directory and not Path(node_directory, "run").exists()
    assert names == sorted(os.listdir("runs/run")) == ["checkpoint-2", "config.yaml"]
    assert Path("runs/run/config.yaml").read_text() == base_directory


@pytest.mark.parametrize("is_shared", [True, False])
def test_logs_arrive_after_an_error_and_on_close(tmp_path, monkeypatch, is_shared):
    def log_and_fail():
        (get_log_directory() / "Player.log").write_text("crashed")
        raise UnigymError("The player crashed.")

    def read_log(reply):
        for batch in reply.log_batches:
            DirectoryReceiver(directory).apply_batch(batch)
        return (directory / "worker-0/Player.log").read_text()

    monkeypatch.setattr(host, "_log_directory", None)
    directory, factory = tmp_path / "logs", pickle_for_worker(partial(Caller, log_and_fail), None)
    if is_shared:
        directory.mkdir()
    worker = host.Host(host.WorkerSetup(factory, ImportContext.capture(), {}, None, directory / "worker-0"))
    assert [read_log(worker.call("call", ())), read_log(worker.close())] == ["crashed", "crashed closed"]
    assert (get_log_directory().parent == directory) == get_log_directory().exists() == is_shared
