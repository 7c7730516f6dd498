"""Table input and output: user files, Hub datasets and the papers' corpora."""

import lazy_loader

# The names in __init__.pyi are imported on first use: importing `datasets` is slow, and text lists do not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
