"""The stages of a run, in order: load, split, teacher, pseudo-labels, gradient steps, calibrate, summarize, save.

`dann.train` and `mhan.train_mhan` load and save. `dann_stages.fit_dann` and `mhan_stages.fit_mhan` run the rest.
"""
