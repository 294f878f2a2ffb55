"""From a model's name to weights on a device: download, memory planning and checkpoint readers."""
