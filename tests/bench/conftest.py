from tests.engine.conftest import checkpoint, folder, one_thread, oracle

__all__ = ["checkpoint", "folder", "one_thread", "oracle"]
