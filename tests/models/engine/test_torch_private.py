"""Each use of torch's private API, with the private name removed."""

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from geoworld.devices import is_native_dtype
from geoworld.models.engine import torch_private


class PublicView:
    """An object without its underscored attributes."""

    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.target, name)


def test_linear_falls_back_to_the_public_function(monkeypatch):
    inputs, weight, bias = (torch.randn(shape).bfloat16() for shape in [(3, 8), (4, 8), (4,)])
    monkeypatch.setattr(torch.ops, "mkldnn", PublicView(torch.ops.mkldnn), raising=False)
    actual = torch_private.prepack_linear(weight)(inputs, bias)
    assert torch.equal(actual, torch.nn.functional.linear(inputs, weight, bias))


def test_parameters_and_buffers_are_listed_publicly():
    module = torch.nn.BatchNorm1d(2)
    assert torch_private.get_registered_tensors(PublicView(module)) == dict(
        module.state_dict(keep_vars=True)
    )


def test_a_modules_hooks_are_listed_publicly():
    module = torch.nn.Identity()
    assert torch_private.list_forward_hooks(PublicView(module)) == []
    with module.register_forward_pre_hook(min), module.register_forward_hook(max):
        for view in (PublicView(module), module):
            assert torch_private.list_forward_hooks(view) == [min, max]


def test_global_hooks_are_detected_publicly(monkeypatch):
    monkeypatch.setattr(torch_private, "torch_module", PublicView(torch_private.torch_module))
    assert not torch_private.has_global_hooks()
    with register_module_forward_hook(max):
        assert torch_private.has_global_hooks()


@pytest.mark.parametrize("capabilities", [{"avx512_bf16": True}, {"avx512_bf16": False}, {}, None])
def test_native_bfloat16_follows_the_cpus_capabilities(monkeypatch, capabilities):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    if capabilities is not None:
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    expected = capabilities == {"avx512_bf16": True}
    assert is_native_dtype(torch.bfloat16, torch.device("cpu")) == expected
