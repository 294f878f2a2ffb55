"""Text to token ids and back: the tokenizer, prompt formats, token healing and stop conditions.

The modules that an upstream server shares (formats, indent, requests, turns) work without the `engine` extra.
"""
