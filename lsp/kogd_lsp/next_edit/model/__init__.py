"""Asks the daemon's next-edit model. The daemon says which text the model needs, and knows its markers."""

from kogd_lsp.next_edit.model.client import DaemonEditModel

__all__ = ["DaemonEditModel"]
