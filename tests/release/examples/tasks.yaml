gym:
  id: Pendulum-v1
  wrappers:
    - unigym.wrappers.tasks:Tasks:
        tasks: {near: {x_init: 0.5}, anywhere: {x_init: 3.14}}
