"""The `torch` back end: plain PyTorch on any device, and the reference for the other two."""
