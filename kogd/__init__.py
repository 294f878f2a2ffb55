"""The command line, settings and daemon. Private: programs use the `kogd` command, not these modules."""

__version__ = "0.3.0"
