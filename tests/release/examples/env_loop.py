class Loop:
    def train(self):
        while not self.run.stopped_by and self.run.interaction.episodes < 500:
            self.run.step()
