from tests.engine.conftest import checkpoint, engine, folder, one_thread, oracle

__all__ = ["checkpoint", "engine", "folder", "one_thread", "oracle"]
