"""Which files may be read or sent at all. `access` is the entry point."""
