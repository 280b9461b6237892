"""Which files a run needs on another Ray node, and sending its run directory back from there."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import Any

from unigym.algorithms import algorithms
from unigym.checkpoints.files import BEST_FILE, list_checkpoints
from unigym.checkpoints.importers import mlagents_files
from unigym.core.errors import UsageError
from unigym.core.paths import CONFIG_FILE, RUN_INFO_FILE
from unigym.core.plugins import ImportContext
from unigym.experiments.local_modules import LocalModules, list_referenced_modules
from unigym.experiments.run_lookup import find_named_run, find_run
from unigym.loops.backends import find_build_path
from unigym.loops.callbacks.base import Callback
from unigym.loops.state import TrainerState
from unigym.parallel import scheduler
from unigym.parallel.directory_sync import DirectorySelection
from unigym.parallel.shipment import Shipment
from unigym.settings.auxiliary import get_demo_sources, resolve_demo_source
from unigym.settings.config import CONFIG_DIRECTORY, Config
from unigym.settings.layers import Layer
from unigym.settings.run import RunSettings

UPLOAD_PHASE = "upload"
# What lies beside a Unity executable and belongs to it. The directory may hold anything else, such as other downloads.
_BUILD_PATTERNS = ("{stem}_Data", "{stem}.x86_64", "{stem}.x86", "*.so", "*.so.*", "*.dll", "D3D12", "MonoBleedingEdge")
_SCENE_SCRIPTS = ("env_config.py", "env_loop.py")


def plan_shipment(configs: Sequence[Config], objects: Any, *, is_training: bool) -> Shipment | None:
    """Return what the workers of a pool need, or None if they all run on this machine.

    Args:
        configs: The variants of the settings that workers may get. All have the same `ray` and `base_dir`.
        objects: The functions and instances from a script that workers get, such as `make_env`.
        is_training: Whether each worker trains a run of its own, and so also reads models and demonstrations.
    """
    if configs[0].run.ray in (None, "local"):
        return None
    shipment, modules = Shipment(_to_absolute(configs[0].run.base_dir), has_outputs=is_training), LocalModules()
    modules.add_modules([*ImportContext.capture().plugin_modules, *list_referenced_modules(objects)])
    for config in configs:
        run = config.run
        modules.add_modules(list_referenced_modules([run.model_dump(), config.layers]))
        if run.backend == "pettingzoo":  # whose ids may be module names
            modules.add_modules(filter(None, [run.gym.id, run.evaluation.env]))
        for name, paths in _iterate_inputs(config, is_training):
            shipment.aliases.add(_to_absolute(name))
            shipment.paths.update(_to_absolute(path) for path in paths if path.exists())
    for path in shipment.paths:
        if path.suffix == ".py":
            modules.add_script(path)
    plugin_files = [name for name in map("{}.yaml".format, algorithms) if not (CONFIG_DIRECTORY / name).is_file()]
    defaults = (file.with_name(name) for file in modules.source_files for name in plugin_files)
    shipment.paths.update(modules.paths, filter(Path.is_file, defaults))
    shipment.import_directories = modules.import_directories
    return shipment if shipment.paths or is_training else None


def resolve_demo_layers(layers: Sequence[Layer], base_dir: str) -> list[Layer]:
    """Replace each `demo` with its absolute path, since another node cannot look up a Minari id."""

    def resolve_sources(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolve_sources, value))
        return resolve_demo_source(value, base_dir) if value and isinstance(value, str) else value

    def resolve_section(section: Any) -> Any:
        if not (section and isinstance(section, dict)):
            return section
        if isinstance(behaviors := section.get("behaviors"), dict) and behaviors:
            section = section | {"behaviors": {name: resolve_section(each) for name, each in behaviors.items()}}
        return section | ({"demo": resolve_sources(section["demo"])} if "demo" in section else {})

    return [Layer(source, resolve_section(values)) for source, values in layers]


def select_run_directories(base_dir: str, names: Iterable[str]) -> DirectorySelection:
    """Select the runs with `names`, whatever their environment and algorithm."""
    return DirectorySelection(os.path.abspath(base_dir), [f"*/*/{escape(name)}" for name in names])


class UploadCallback(Callback):
    """Sends the run directory to the driver between steps, when its checkpoints and logs are consistent."""

    def on_step(self, state: TrainerState) -> None:
        if scheduler.should_send_outputs():
            state.timer.start_phase(UPLOAD_PHASE)
            scheduler.send_outputs()


def _to_absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))


def _iterate_inputs(config: Config, is_training: bool) -> Iterator[tuple[str, list[Path]]]:
    """Yield each name in the settings that refers to files, with those files."""
    run = config.run
    for name in run.ray_files:
        if not os.path.exists(name):
            raise UsageError(f"ray_files: there is no file or directory {name}.")
        yield name, [Path(name)]
    arguments = [run.gym.kwargs, run.gym.wrappers, run.evaluation.kwargs, run.backend_options, run.unity.arguments]
    yield from ((text, [Path(text)]) for text in _iterate_strings(arguments) if os.path.isfile(text))
    yield from _iterate_builds(run)
    yield from _iterate_runs(run.against, lambda name: find_named_run(run, name))
    if is_training:
        settings = [behavior.settings for behavior in config.behavior_configs]
        loaded_names = [each.load for each in settings if each.load]
        yield from _iterate_runs(loaded_names, lambda name: find_run(config.layers, None, name))
        yield from ((name, _list_demo_files(Path(name))) for each in settings for name in get_demo_sources(each))


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def _iterate_builds(run: RunSettings) -> Iterator[tuple[str, list[Path]]]:
    for name in dict.fromkeys([run.unity.build, run.evaluation.env or run.unity.build]):
        if build := find_build_path(run.model_copy(update={"unity": run.unity.model_copy(update={"build": name})})):
            patterns = [] if build.is_dir() else [each.format(stem=escape(build.stem)) for each in _BUILD_PATTERNS]
            siblings = [path for pattern in (*patterns, *_SCENE_SCRIPTS) for path in build.parent.glob(pattern)]
            yield name or str(build), [build, *siblings]


def _iterate_runs(names: list[str], find_source: Callable[[str], Path]) -> Iterator[tuple[str, list[Path]]]:
    """A name that is not found may be `random` or a file within another's run. Otherwise the worker reports it."""
    file_names = [name for name in names if Path(name).name == name]
    for name in names:
        with suppress(UsageError):
            source = find_source(name)
            named_files = [path for each in file_names for path in source.glob(f"*/{escape(each)}")]
            yield name, [*_list_model_files(source), *named_files]


def _list_model_files(source: Path) -> list[Path]:
    """Return what loading a run or a checkpoint reads. That excludes logs, and replay buffers where possible."""
    models = [source]
    if source.is_dir():
        models = []
        for directory in (source, *source.iterdir()):
            candidates = [*directory.glob(BEST_FILE), *list_checkpoints(directory)]
            models += [*candidates, *mlagents_files.list_checkpoints(directory)][:1]
    paths = list(models)
    for directory in (_to_absolute(model).parent for model in models if model.suffix == ".pt"):
        paths += [directory.parent / name for name in (CONFIG_FILE, RUN_INFO_FILE, "configuration.yaml")]
        if mlagents_files.list_checkpoints(directory):  # the ONNX file has the shapes that a checkpoint omits
            paths += [directory.parent / f"{directory.name}.onnx", *directory.glob(f"{escape(directory.name)}-*.onnx")]
    return paths


def _list_demo_files(source: Path) -> list[Path]:
    if source.name in ("metadata.json", "main_data.hdf5"):
        return [source.parent]
    if source.exists() and (paths := _list_model_files(source)):  # an expert, or a single file
        return paths
    datasets = [*source.glob("metadata.json"), *source.rglob("data/metadata.json")]
    return [*source.rglob("*.demo"), *(path.parent for path in datasets)]
