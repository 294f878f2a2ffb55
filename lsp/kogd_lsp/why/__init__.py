"""`kogd why`: `report` puts the journal into words, and `link` carries them from a language server to a terminal."""
