"""Request bodies shaped as other people's clients send them, from `client_bodies/NAME.ROUTE.json`."""

import json
from pathlib import Path

_FILES = sorted(Path(__file__).with_name("client_bodies").glob("*.json"))
ROUTES = {name: "/" + route.replace("_", "/") for name, route in (path.stem.split(".") for path in _FILES)}
BODIES = {name: json.loads(path.read_text()) for name, path in zip(ROUTES, _FILES, strict=True)}
