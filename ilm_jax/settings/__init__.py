"""Declaring, describing and comparing a model's settings."""
