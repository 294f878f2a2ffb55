"""Why a definition, a file or a whole run is left as it was."""


class RefusalError(Exception):
    """One line that names the cause and the fix."""
