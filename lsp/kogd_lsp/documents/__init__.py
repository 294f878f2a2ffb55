"""Text as editors and disks hold it: open documents, positions, recent edits, encodings and bounded file reads."""
