"""Text to token ids and back: the tokenizer, prompt formats, healing and stops. Needs the `engine` extra."""
