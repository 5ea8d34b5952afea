"""The category game with hedged assertions, of Lewis and Lawry. Start reading at `game.py`."""
