"""Another party's words, made fit for one line of a message."""


def printable_line(text: str) -> str:
    """Blanks take the place of line ends, and of the control characters that a terminal would obey."""
    return "".join(each if each.isprintable() else " " for each in text)
