"""Starts the other processes of a run: rollout workers, and data-parallel learners."""

from contextlib import ExitStack

from unigym.core import machine
from unigym.core.imports import preload_torch
from unigym.experiments.shipping import plan_shipment
from unigym.loops.backends import EnvironmentFactory
from unigym.loops.collectors.remote import RemoteCollector
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.self_play.league import League
from unigym.parallel.pool import WorkerPool


def open_remote_collector(
    factory: EnvironmentFactory, learners: LearnerGroup, league: League | None, resources: ExitStack
) -> RemoteCollector:
    config = factory.config
    shipment = plan_shipment([config], factory.make_env, is_training=False)
    cpu_count = max(config.run.workers, machine.get_core_count())
    pool = resources.enter_context(
        WorkerPool(config.run.ray, cpu_count, shipment, factory.log_directory, preload_torch)
    )
    return RemoteCollector(pool, config, factory.make_env, learners, learners.state, league)


def add_learner_ranks(factory: EnvironmentFactory, learners: LearnerGroup, resources: ExitStack) -> None:
    """Call this before `open_remote_collector`, whose workers take all the free resources of a Ray cluster."""
    from unigym.loops.learners.data_parallel import open_learner_ranks

    run = factory.config.run
    shipment = plan_shipment([factory.config], factory.make_env, is_training=False)
    cpu_count = max(run.workers + run.learners * (run.threads or 1), machine.get_core_count())
    pool = resources.enter_context(WorkerPool(run.ray, cpu_count, shipment, initializer=preload_torch))
    learners.model_hooks.append(resources.enter_context(open_learner_ranks(pool, run)).attach_model)
