"""The daemon: its socket, its queue of completions and its worker. Never imports torch."""
