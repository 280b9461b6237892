"""Infers the spec of an mlagents-learn checkpoint, whose tensors leave names and some shapes undetermined."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, count, islice
from math import prod
from typing import NamedTuple

from unigym.checkpoints.importers.mlagents_weights import Layout
from unigym.core.types import Sensor, Spec

# By `vis_encode_type`: the final channel count, and the (kernel, stride) of each layer that shrinks the image.
_GEOMETRIES = {
    "simple": (32, [(8, 4), (4, 2)]),
    "nature_cnn": (64, [(8, 4), (4, 2), (3, 1)]),
    "match3": (144, [(3, 1)] * 2),
    "resnet": (32, [(3, 2)] * 3),
}
_COMMON_SIDES = (84, 64, 128, 256, 32)
_MAX_SIDE = 1024
_MAX_GOAL_SUBSETS = 10_000


class InferredSpec(NamedTuple):
    """`assumptions` are guesses that may be wrong. `unknowns` have placeholder values in `spec`."""

    spec: Spec
    assumptions: list[str]
    unknowns: list[str]


def _fits_image(shape: tuple[int, ...], image: tuple[int, int], encoder: str) -> bool:
    (height, width, channels), (channel_count, feature_count) = shape, image
    if encoder not in _GEOMETRIES:
        return prod(shape) == feature_count
    filter_count, layers = _GEOMETRIES[encoder]
    for kernel, stride in layers:
        height, width = (max((side - kernel) // stride + 1, 0) for side in (height, width))
    return channels == channel_count and filter_count * height * width == feature_count


def _guess_image_shape(image: tuple[int, int], encoder: str) -> tuple[int, ...] | None:
    """Return a square shape that fits. Strides make several sides fit, and a non-square shape may fit too."""
    sides = *_COMMON_SIDES, *range(1, _MAX_SIDE)
    shapes = ((side, side, channels) for channels in ([image[0]] if image[0] else [3, 1]) for side in sides)
    return next((shape for shape in shapes if _fits_image(shape, image, encoder)), None)


def _list_vector_sizes(layout: Layout, known: Sequence[Sensor]) -> dict[int, int]:
    """Without normalizers only the total is stored. If `known` has another total, its last sensor takes the change."""
    if layout.vector_sizes:
        return layout.vector_sizes
    taken = {*layout.images, *layout.entity_sizes}
    sizes = [prod(sensor.shape) for sensor in known if sensor.kind == "vector"]
    while sizes and sum(sizes[:-1]) >= layout.vector_size < sum(sizes):
        sizes.pop()
    if sizes or layout.vector_size:
        sizes[-1:] = [layout.vector_size - sum(sizes[:-1])]
    # Vector sensors must fill the indices below that of the last other sensor.
    sizes += [0] * (max(taken, default=-1) + 1 - len(taken) - len(sizes))
    return dict(zip((index for index in count() if index not in taken), sizes))


def _mark_goals(sensors: list[Sensor], goal_size: int, image_feature_count: int) -> list[Sensor] | None:
    """Return `sensors` with goals of `goal_size` features in total, preferring those that are marked already."""
    sizes = {i: image_feature_count if s.kind == "image" else prod(s.shape) for i, s in enumerate(sensors)}
    indices = [index for index, sensor in enumerate(sensors) if sensor.kind != "entities"]
    subsets = (subset for size in range(len(indices)) for subset in combinations(indices, size + 1))
    for subset in ([index for index in indices if sensors[index].goal], *islice(subsets, _MAX_GOAL_SUBSETS)):
        if sum(sizes[index] for index in subset) == goal_size:
            return [replace(sensor, goal=index in subset) for index, sensor in enumerate(sensors)]
    return None


def infer_spec(layout: Layout, image_encoder: str, image_feature_count: int, known: Sequence[Sensor]) -> InferredSpec:
    """Return a spec that fits `layout`, with as many as possible of the sensors in `known`.

    Args:
        image_feature_count: The output size of each image encoder.
        known: The sensors of the environment or of the exported model, which may be empty or from an edited scene.
    """
    unused, sensors, assumptions, unknowns = list(known), [], [], []
    vector_sizes = _list_vector_sizes(layout, known)

    def fits(sensor: Sensor, index: int) -> bool:
        if sensor.kind == "image":
            return index in layout.images and _fits_image(sensor.shape, layout.images[index], image_encoder)
        if sensor.kind == "entities":
            return sensor.shape[1] == layout.entity_sizes.get(index)
        return prod(sensor.shape) == vector_sizes.get(index)

    indices, position = sorted({*vector_sizes, *layout.images, *layout.entity_sizes}), 0
    for index in indices:
        # An edit keeps the order of the other sensors, so the search starts after the previous match.
        positions = [*range(position, len(unused)), *range(position)]
        if matches := [each for each in positions if fits(unused[each], index)]:
            sensor = unused.pop(position := matches[0])
            if matches[1:] and len(known) > len(indices):
                assumptions.append(f"sensor {index} is {sensor.name}")
        elif index in vector_sizes:
            sensor = Sensor("", "vector", (vector_sizes[index],))
        elif index in layout.entity_sizes:
            sensor = Sensor("", "entities", (1, layout.entity_sizes[index]))
            if not known:  # otherwise the scene was edited, and no weight depends on the count
                unknowns.append(f"the maximum entity count of sensor {index}")
        else:
            image = layout.images[index]
            resized = ((*s.shape[:2], image[0]) for s in unused if s.kind == "image")  # only its channels have changed
            shape = next((shape for shape in resized if _fits_image(shape, image, image_encoder)), None)
            if not shape and (shape := _guess_image_shape(image, image_encoder)):
                assumptions.append(f"sensor {index} is an image of {'x'.join(map(str, shape))}")
            elif not shape:
                unknowns.append(f"the resolution of sensor {index}")
            sensor = Sensor("", "image", shape or (_COMMON_SIDES[0], _COMMON_SIDES[0], image[0] or 1))
        sensors.append(sensor)
    if not (known or layout.vector_sizes) and layout.vector_size:
        assumptions.append(f"its {layout.vector_size} vector observations are one sensor")
    if layout.goal_size:
        marked = _mark_goals(sensors, layout.goal_size, image_feature_count)
        if not marked:
            unknowns.append("which observations are goal signals")
        elif marked != sensors:
            assumptions.append(f"its goal sensors are {[index for index, s in enumerate(marked) if s.goal]}")
        sensors = marked or sensors
    return InferredSpec(Spec(tuple(sensors), layout.continuous, layout.branches), assumptions, unknowns)
