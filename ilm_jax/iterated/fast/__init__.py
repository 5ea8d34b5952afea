"""Quicker ways to compute what the files one level up define. Nothing here changes a model."""
