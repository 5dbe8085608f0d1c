"""A module for each question. Only here do places, models and probes meet."""
