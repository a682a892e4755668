"""Learning using privileged information: train with it, predict without it."""

__version__ = "0.1.0"
