"""The files round the edited one: which may be used at all, and what they define that the cursor's code needs.

`access` and `listing` say which files count. `index` reads them on a thread, through `imports`, `summary` and
`related`. `selection` then picks for one cursor, quickly.
"""

from kogd_lsp.context.workspace.workspace import Workspace

__all__ = ["Workspace"]
