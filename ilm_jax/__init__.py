"""Iterated learning models and the hedged category game, in JAX.

Names load on first use, so importing this is quick and changes nothing global. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
