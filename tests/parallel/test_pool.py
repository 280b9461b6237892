"""`WorkerPool` and `JobScheduler`, on subprocesses. test_ray.py covers Ray."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from mock_unity.harness import is_alive, wait_until

from unigym.core import interrupts
from unigym.core.errors import UnigymError, UsageError
from unigym.parallel.pool import WorkerPool
from unigym.parallel.rpc_client import WorkerDiedError
from unigym.parallel.scheduler import Job, JobScheduler, query_driver


class Counter:
    count = 0

    def add(self, amount):
        if amount == 0:
            raise UsageError("amount is 0")
        self.count += amount
        return self.count

    def exit_process(self):
        os._exit(7)

    def close(self):
        Path("final_count").write_text(str(self.count))


def run_jobs(jobs, worker_variables=({},), **options):
    with WorkerPool() as pool:
        JobScheduler(pool, worker_variables, **options).run_jobs(iter(jobs), len(jobs))


def run_until_interrupted():
    query_driver(os.getpid())
    try:
        while True:
            interrupts.raise_if_pending()
            time.sleep(0.01)
    finally:
        print("saving")
        Path("checkpoint").touch()


def exit_until_attempt(attempt):
    with Path("attempts").open("a") as file:
        file.write("x")
    return "done" if len(Path("attempts").read_text()) == attempt else os._exit(3)


def test_worker_keeps_its_state_after_errors_and_is_closed_on_exit():
    with WorkerPool() as pool:
        worker = pool.start_worker(Counter)
        futures = [worker.submit("add", amount) for amount in (2, 0, "text", 3)]
        assert (futures[0].result(), futures[3].result()) == (2, 5)
        assert type(futures[1].exception()) is UsageError
        assert type(futures[2].exception()) is UnigymError and "TypeError" in str(futures[2].exception())
    assert Path("final_count").read_text() == "5"


def test_worker_death_reports_the_exit_code():
    with WorkerPool() as pool, pytest.raises(WorkerDiedError, match="exit code 7"):
        pool.start_worker(Counter).submit("exit_process").result()


@pytest.mark.parametrize(("reuses_workers", "expected_process_count"), [(True, 1), (False, 2)])
def test_worker_reuse(reuses_workers, expected_process_count):
    futures = []
    run_jobs([Job("job", os.getpid, futures.append) for _ in range(2)], reuses_workers=reuses_workers)
    assert len(futures) == 2 and len({future.result() for future in futures}) == expected_process_count


def test_jobs_run_concurrently_with_their_own_variables():
    def wait_for_other_job():
        Path(f"started-{os.environ['SLOT']}").touch()
        wait_until(lambda: Path("started-a").exists() and Path("started-b").exists())
        return os.environ["SLOT"]

    futures = []
    run_jobs([Job("job", wait_for_other_job, futures.append) for _ in range(2)], [{"SLOT": "a"}, {"SLOT": "b"}])
    assert sorted(future.result() for future in futures) == ["a", "b"]


def test_queries_get_replies_and_output_is_labeled(capsys):
    def print_reply():
        print(f"{query_driver(21)}\nis_terminal={sys.stdout.isatty()}")

    futures = []
    run_jobs([Job("job 1", print_reply, futures.append, on_query=lambda value: 2 * value)])
    assert capsys.readouterr().out == "job 1: 42\njob 1: is_terminal=False\n"
    assert futures[0].result() is None


@pytest.mark.parametrize("retry_count", [0, 1])
def test_job_is_retried_when_its_worker_dies(retry_count):
    futures = []
    run_jobs([Job("job", partial(exit_until_attempt, 2), futures.append, retry_count=retry_count)])
    (future,) = futures
    assert future.result() == "done" if retry_count else isinstance(future.exception(), WorkerDiedError)


def test_interrupt_lets_the_running_job_save_and_starts_no_other(capsys):
    futures = []
    job = Job("job", run_until_interrupted, futures.append, lambda _: interrupts.request_interrupt(signal.SIGINT))
    with pytest.raises(interrupts.Interrupted):
        run_jobs([job, Job("queued", Path("started").touch, futures.append)])
    assert Path("checkpoint").exists() and not Path("started").exists() and not futures
    assert capsys.readouterr().out == "job: saving\n"


def test_killed_driver_lets_the_job_save_and_exit():
    script = (
        "from test_pool import *\n"
        "run_jobs([Job('job', run_until_interrupted, print, lambda pid: print(pid, flush=True))])"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE) as driver:
        worker_pid = int(driver.stdout.readline())
        driver.kill()
    wait_until(lambda: not is_alive(worker_pid))
    assert Path("checkpoint").exists()
