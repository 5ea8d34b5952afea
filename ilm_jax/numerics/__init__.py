"""Numerical tools that know nothing of languages: keyed draws, fixed-order sums, and transformations."""
