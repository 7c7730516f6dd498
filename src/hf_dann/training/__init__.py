"""The Trainers, which take the gradient steps, with their arguments and recipes."""
