"""Which of the library's methods a user's subclass replaces. Some shortcuts hold only if few are."""

import difflib
import inspect
import warnings

from ilm_jax.errors import IlmWarning


def warn_of_misspelt_methods(kind: type) -> None:
    """A new method with nearly the name of a parent's, and the same parameters, would never be called."""
    parent = kind.__mro__[1]
    spare = [name for name, _ in inspect.getmembers(parent, inspect.isfunction) if name not in vars(kind)]
    for name, method in vars(kind).items():
        if not inspect.isfunction(method) or hasattr(parent, name) or name.startswith("_"):
            continue
        for meant in difflib.get_close_matches(name, spare, 1, cutoff=0.85):
            if len({(*inspect.signature(one).parameters,) for one in (method, getattr(parent, meant))}) == 1:
                message = f"{kind.__name__}.{name} replaces nothing: if you meant {meant}, rename it."
                warnings.warn(message, IlmWarning, stacklevel=3)
