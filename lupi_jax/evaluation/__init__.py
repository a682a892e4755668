"""Metrics, calibration, comparisons between methods, and the report."""
