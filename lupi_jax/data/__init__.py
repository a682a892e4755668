"""From tables on disk to arrays: the cohort folder, splits and features."""
