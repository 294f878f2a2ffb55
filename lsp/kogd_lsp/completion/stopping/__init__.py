"""The stop rule: filters that decide how much of the model's text becomes the suggestion. `rule` chains them."""
