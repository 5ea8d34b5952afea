"""Traces, their digests, compiled programs, and XLA's options."""
