"""The `EngineCore` on llama.cpp, for machines that kogd's own kernels do not serve. It imports no torch."""
