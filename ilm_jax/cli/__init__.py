"""The `ilm-jax` command."""
