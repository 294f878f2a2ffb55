"""The parts of typing_speed.py: real files, the keys that retype them, and a daemon whose model takes no time."""
