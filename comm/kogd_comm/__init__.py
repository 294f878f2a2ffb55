"""What crosses a process boundary. Private as Python; the messages are versioned."""
