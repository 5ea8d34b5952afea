"""Quicker ways to compute what the files one level up define. Dialogues run along the last axis."""
