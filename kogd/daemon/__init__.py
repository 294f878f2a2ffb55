"""The daemon: its doors, its fair queues and its workers. Never imports torch."""
