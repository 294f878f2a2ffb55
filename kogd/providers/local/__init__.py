"""A model that runs in the daemon's own worker processes."""
