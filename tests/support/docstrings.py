"""Runs the example in a docstring."""

import doctest
import inspect

import numpy
import torch

import halofuse


def for_this_torch(program):
    """As docs/distributed.md tells its reader to."""
    if torch.__version__ < "2.5":
        return program.replace("distributed.tensor", "distributed._tensor")
    return program


def example_of(value):
    """Its own, and not one that it inherits."""
    names = {"halofuse": halofuse, "numpy": numpy, "torch": torch}
    text = for_this_torch(inspect.cleandoc(value.__doc__ or ""))
    return doctest.DocTestParser().get_doctest(text, names, value.__name__, None, 0)


def assert_example_holds(value):
    failed, attempted = doctest.DocTestRunner().run(example_of(value))
    assert attempted > 0
    assert failed == 0
