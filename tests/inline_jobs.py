"""Running a scheduler's jobs in the test's process, which saves importing PyTorch in workers."""

from concurrent.futures import Future
from unittest.mock import patch

from unigym.parallel import scheduler


def run_jobs_inline(_scheduler, jobs, _job_count):
    """A sequential replacement for `JobScheduler.run_jobs`."""
    for job in jobs:
        future = Future()
        with patch.object(scheduler, "_exchange_message", lambda message, job=job: job.on_query(message.payload)):
            try:
                future.set_result(job.function())
            except Exception as error:
                future.set_exception(error)
        job.on_done(future)
