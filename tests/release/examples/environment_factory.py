import gymnasium
import unigym


def heavy():
    return gymnasium.make("Pendulum-v1", g=12)


unigym.train(heavy, algorithm="sac", name="first", total_steps=1200, gym={"copies": 2})
unigym.train(heavy, name="first", resume=True, total_steps=1400)
