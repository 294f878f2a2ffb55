"""What `kogd doctor` checks with no engine. The GPU and the model are checked in a process of `kogd.worker`."""
