"""Text to token ids and back: the tokenizer, prompt formats, healing and stops.

The modules that an upstream server shares (formats, indent, requests, turns) work without the `engine` extra.
"""
