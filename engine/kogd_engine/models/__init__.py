"""What a model is: its config, its weight layout, its tensor-parallel shards and the one forward pass."""
