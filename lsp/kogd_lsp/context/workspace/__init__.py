"""Context from the project's other files, and from its libraries.

`listing` finds the files. On a background thread, `index` follows an edited file's imports (`resolution`) or the
names that need none (`global_names`), summarizes the files that they lead to (`summary`), and keys their definitions by
name (`related`). It also masks recent edits and the text of open files (`texts`). On the keystroke path, `selection`
picks the definitions for one cursor, and `recent` picks the rest.
"""

from kogd_lsp.context.workspace.open_file import Notebook
from kogd_lsp.context.workspace.workspace import Workspace

__all__ = ["Notebook", "Workspace"]
