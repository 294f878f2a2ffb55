"""What must not leave the client: `secret_files` names whole files, and `masking` hides credentials in the others."""

from kogd_lsp.privacy.masking import PLACEHOLDER, Masker, Window, hide, hide_window, holds_placeholder

__all__ = ["PLACEHOLDER", "Masker", "Window", "hide", "hide_window", "holds_placeholder"]
