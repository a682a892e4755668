"""A trained model: prediction, and the folder that it is kept in."""
