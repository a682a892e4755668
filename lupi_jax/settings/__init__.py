"""Every setting with its default, range and meaning. Imports nothing heavy."""
