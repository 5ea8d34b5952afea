"""To be deleted when run/grid.py uses `describe.is_same`."""

from ilm_jax.describe import program_key

comparable = program_key
