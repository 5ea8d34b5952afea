"""What a chain refuses, and what it tells its user."""
