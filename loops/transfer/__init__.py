"""Starting a run from the weights of another, whose scene, networks or algorithm may differ."""
