"""GGUF, llama.cpp's container. Only `reader` and `blocks` need torch."""
