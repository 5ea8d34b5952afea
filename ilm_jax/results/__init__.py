"""The Dataset: building it, writing it, loading it and selecting from it."""
