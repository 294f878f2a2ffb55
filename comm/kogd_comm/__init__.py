"""What crosses a process boundary. The Python API is private; the wire messages are public and versioned."""
