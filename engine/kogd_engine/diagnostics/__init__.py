"""What `kogd doctor` and the benchmarks need to inspect a model and to check a back end."""
