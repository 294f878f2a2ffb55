"""Who may use a team's daemon (`store`), and which team this machine has joined (`membership`)."""

from kogd.keys.store import KeyStore

__all__ = ["KeyStore"]
