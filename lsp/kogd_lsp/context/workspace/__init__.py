"""Context from the project's other files.

`listing` finds the files. On a background thread, `index` follows an edited file's imports (`resolution`), summarizes
the files that they lead to (`summary`), and keys their definitions by name (`related`). On the keystroke path,
`selection` picks the definitions for one cursor.
"""

from kogd_lsp.context.workspace.workspace import Workspace

__all__ = ["Workspace"]
