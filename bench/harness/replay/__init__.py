"""Replays: real processes on random weights, whose model is forced to generate real code."""
