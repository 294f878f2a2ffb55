"""What must not leave the client: `secret_files` names whole files, and `masking` hides credentials in the others."""

from kogd_lsp.privacy.masking.masker import Masker, Window, hide, hide_source_file, hide_window
from kogd_lsp.privacy.masking.placeholders import PLACEHOLDER, Placeholders, RestoredStream

__all__ = [
    "PLACEHOLDER",
    "Masker",
    "Placeholders",
    "RestoredStream",
    "Window",
    "hide",
    "hide_source_file",
    "hide_window",
]
