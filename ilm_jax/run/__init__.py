"""From a sweep to a plan, a compiled program, and the workers and hosts that run it."""
