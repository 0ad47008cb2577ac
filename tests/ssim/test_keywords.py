"""Each function of the family spells its options out, and so could drop or misstate one."""

import inspect
from unittest import mock

import numpy as np
import pytest

import halofuse
from halofuse._arrays import OnArrays
from halofuse._base.operators import SSIM
from halofuse.nn.loss_options import Loss

FAMILY = ["ssim", "ssim3d", "ms_ssim", "l1_ssim_loss", "l1_ssim_loss_and_grad"]


@pytest.mark.parametrize("name", [*FAMILY, "lncc", "lncc3d"])
def test_every_keyword_is_passed_on(name):
    function, x = getattr(halofuse, name), np.zeros(1)
    keywords = {key: object() for key in function.__kwdefaults__} | {"spatial_dims": 3}
    keywords |= {"wrt": ()} if "wrt" in keywords else {}
    with mock.patch.object(OnArrays, "call", return_value=(None,)) as call:
        function(x, x, **keywords)
    assert call.call_args == mock.call(name, x=x, y=x, **keywords)


@pytest.mark.parametrize("name", FAMILY)
def test_the_defaults_are_those_of_the_core(name):
    """Drop-ins and C++ leave options out, and get the core's."""
    images = dict.fromkeys("xy", np.zeros((20, 20)))
    defaults = getattr(halofuse, name).__kwdefaults__
    own = ("ssim_weight", "spatial_dims")
    shared = {key: value for key, value in defaults.items() if key not in own}
    assert halofuse.ssim.__kwdefaults__.keys() <= defaults.keys()
    assert SSIM.options_of(name, images | shared) == SSIM.options_of(name, images)


@pytest.mark.parametrize("name", ["SSIMLoss", "L1SSIMLoss", "MSSSIMLoss"])
def test_a_module_holds_every_keyword_and_has_the_functions_defaults(name):
    kind = getattr(halofuse.nn, name)
    defaults = {key: p.default for key, p in inspect.signature(kind).parameters.items()}
    functions = halofuse.l1_ssim_loss.__kwdefaults__ | halofuse.ms_ssim.__kwdefaults__
    assert halofuse.ssim.__kwdefaults__.items() <= defaults.items() <= functions.items()
    assert {key: getattr(kind(), key) for key in defaults} == defaults
    assert kind().options == {}
    keywords = {key: object() for key in defaults}
    with mock.patch.object(Loss, "_check"):
        assert kind(**keywords).options == keywords
