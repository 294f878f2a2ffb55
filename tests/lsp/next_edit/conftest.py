from contextlib import ExitStack, closing

import pytest

from tests.lsp.next_edit.editing import User


@pytest.fixture
def user_of(tmp_path):
    with ExitStack() as stack:
        yield lambda files, model=None: stack.enter_context(closing(User(tmp_path, files, model)))
