"""How a client's request can fail."""


class DaemonError(Exception):
    """One line that names the cause and the fix. `code` is as in the daemon's `Failed`, or empty."""

    def __init__(self, reason: str, code: str = "") -> None:
        super().__init__(reason)
        self.code = code

    @property
    def is_outage(self) -> bool:
        """Whether the daemon cannot serve anyone now, as opposed to refusing this client or request."""
        return isinstance(self, DaemonLostError) or self.code == "unavailable"


class DaemonLostError(DaemonError):
    """The daemon went away or fell silent."""


class NoDaemonError(DaemonLostError):
    """Nothing listens at the address, or its host cannot be reached."""
