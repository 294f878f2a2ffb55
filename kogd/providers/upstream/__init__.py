"""Another server's model, reached through OpenAI's API. There is no tokenizer on this path."""
