"""Rollout workers that run in the test's process, which saves starting PyTorch and makes their order deterministic."""

from concurrent.futures import Future

from unigym.parallel import pool


class InProcessWorker(pool.Worker):
    """Responds synchronously. It can be made to fail, or to delay a result."""

    def __init__(self, setup):
        super().__init__(setup)
        self.host, self.requests = pool.Host(setup), []
        self.is_dead = self.is_stalled = False
        self.delayed = None
        self.instances.append(self)

    def _call(self, method, arguments):
        future = Future()
        if method == "sample":
            self.requests.append(arguments[0])
        if self.is_dead:
            future.set_exception(OSError("connection lost"))
        elif self.is_stalled and method == "sample":
            self.delayed = future, self.host.call(method, arguments)
        else:
            future.set_result(self.host.call(method, arguments))
        return future

    def send_delayed_result(self):
        (future, result), self.delayed, self.is_stalled = self.delayed, None, False
        future.set_result(result)

    def disconnect(self):
        pass

    def close(self):
        (future := Future()).set_result(None)
        return future

    def kill(self):
        self.host.close()


def use_in_process_workers(monkeypatch):
    """Return a list to which every new worker is appended."""
    monkeypatch.setattr(InProcessWorker, "instances", [], raising=False)
    monkeypatch.setattr(pool, "ProcessWorker", InProcessWorker)
    return InProcessWorker.instances


def delay_one_result(worker, version):
    """Hold back the result that `worker` computes with policy version 2, until the learner is at version 7."""
    worker.is_stalled = worker.is_stalled or version == 2
    if worker.delayed and version >= 7:
        worker.send_delayed_result()
