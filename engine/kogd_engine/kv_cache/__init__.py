"""Bookkeeping for the paged KV cache and for recurrent states. The tensors themselves belong to the model."""
