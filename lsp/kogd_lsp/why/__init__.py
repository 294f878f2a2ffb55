"""`kogd why`: `report` formats the request log, and `link` carries the report from a language server to a terminal."""
