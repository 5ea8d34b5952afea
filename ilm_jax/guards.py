"""Checks on values that are known only while a compiled program runs."""

from jax.experimental import checkify
from jaxtyping import ArrayLike


def require(condition: ArrayLike, message: str) -> None:
    """Stops the run with this message, unless the condition holds."""
    checkify.debug_check(condition, message)
