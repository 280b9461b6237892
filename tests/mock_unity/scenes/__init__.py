"""Scene factories by name. Each takes the player and the scene's options, and returns a list of behaviors."""

from mock_unity.scenes import ball, classification, layouts, probes, scheduling, teams, walkers

SCENES = {
    name.removeprefix("create_"): factory
    for module in (ball, classification, layouts, probes, scheduling, teams, walkers)
    for name, factory in vars(module).items()
    if name.startswith("create_")
}
