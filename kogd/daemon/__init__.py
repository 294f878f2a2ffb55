"""The daemon's core: it decides which request is served next, and by which provider. Never imports torch."""
