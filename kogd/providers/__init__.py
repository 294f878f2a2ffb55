"""What answers a request: a local model, or an upstream server."""
