"""Text classifiers for a domain or language with few labels or none. Importing this registers the Auto classes."""

import lazy_loader

from hf_dann import models as models  # the import registers the Auto classes

__version__ = "0.4.0"

# The names in __init__.pyi are imported on first use: `Trainer` alone takes seconds, and prediction does not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
