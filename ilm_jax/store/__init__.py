"""A run on disk: its identity, its checkpoints and its folder."""
