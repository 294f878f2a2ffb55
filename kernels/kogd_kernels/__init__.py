"""GPU kernels: tensors in, tensors out. Private: programs use `kogd_engine`."""
