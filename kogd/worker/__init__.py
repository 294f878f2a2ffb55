"""The process that holds the engine, and so all GPU state."""
