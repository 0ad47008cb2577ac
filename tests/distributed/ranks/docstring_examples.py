"""The examples that need a process group."""

import pytest

import halofuse.distributed
from support.docstrings import assert_example_holds


@pytest.mark.parametrize("name", halofuse.distributed.__all__)
def test_a_docstring_has_an_example_that_holds(name):
    assert_example_holds(getattr(halofuse.distributed, name))
