"""The user's settings that shape what a client sends."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preferences:
    exclude: tuple[str, ...] = ()  # patterns as in .gitignore
    exclude_languages: tuple[str, ...] = ()
    other_files: bool = True  # whether definitions from other files serve as context
    anchor: bool = True
    next_edit: bool = True
