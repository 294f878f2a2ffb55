"""One file for each model family. `kogd_engine.models.registry` lists them."""
