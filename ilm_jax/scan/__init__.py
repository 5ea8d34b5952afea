"""The one driver for every model: scans, batches, devices, checkpoints and results."""
