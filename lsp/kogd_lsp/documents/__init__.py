"""Text as editors and disks hold it: open documents, positions, encodings and bounded file reads."""
