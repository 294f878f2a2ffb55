"""How requests reach the daemon: over ZeroMQ or HTTP."""
