"""From a cohort and a config to a trained model."""
