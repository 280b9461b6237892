import gymnasium
import unigym

run = unigym.train("CartPole-v1", algorithm="ppo", seed=1)
print(run.folder, run.summary["stopped_by"])

policy = unigym.load(run.folder)
env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
observation, reward, *_ = env.step(policy(observation))

print(unigym.play(run.folder, max_episode=3).summary["behaviors"])
print(unigym.export(run.folder))
