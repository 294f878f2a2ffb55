"""The `mono` back end: CUDA graphs prefill, and one persistent kernel decodes."""
