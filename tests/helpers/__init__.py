"""Code that several test modules share."""

import pytest

pytest.register_assert_rewrite("helpers.comparison")
