reset_config = {"gravity": 9.81}  # environment parameters
max_step = 1000  # decisions in an episode
