"""The one train loop, with its batches, devices and checkpoints."""
