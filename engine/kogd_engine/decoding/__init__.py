"""How the next token is chosen: sampling, token healing and speculative decoding."""
