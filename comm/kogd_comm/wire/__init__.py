"""Messages and their ZeroMQ transport. Never imports torch."""
