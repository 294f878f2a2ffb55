"""The cases on which speculative decoding is measured, their prompts, and the resulting figures."""
