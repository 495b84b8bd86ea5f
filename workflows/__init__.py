"""Each command as a Python function. Names load on first use, so that torch and Beam load only if needed."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
