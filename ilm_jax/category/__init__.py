"""The category game with hedged assertions, of Lewis and Lawry."""
