"""The back end of `torch.compile`, beside eager PyTorch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import davit
from davit.torch import backend


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.setenv("DAVIT_CACHE", str(tmp_path))
    torch.manual_seed(0)
    torch.compiler.reset()


def network():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(288, 5))


@torch.no_grad()
def test_a_module_follows_its_batch_and_its_weights():
    module, other = network().eval(), network().eval()
    fast = torch.compile(module, backend=backend)
    for batch in [2, 3, 7]:
        assert_close(fast(x := torch.randn(batch, 3, 8, 8)), module(x))
    module[4].weight.mul_(2)
    module[1].running_mean.add_(1)
    assert_close(fast(x), module(x))
    assert_close(torch.compile(other, backend=backend)(x), other(x))


def test_weights_may_stay_inputs():
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = torch.compile(module, backend=backend, options={"freeze": False, "threads": 1})
    fast(x)
    module.weight.data.zero_()
    assert_close(y := fast(x), module(x))
    with pytest.raises(davit.UnsupportedError, match="no gradients"):
        y.sum().backward()


@torch.inference_mode()
def test_a_function_takes_numbers_and_gives_any_type():
    def function(x, n):
        return {"top": x.T.argmax(0) + n, "half": x.bfloat16(), "rows": x.shape[0] * 2}

    fast = torch.compile(function, backend=backend, dynamic=True)
    for rows, n in [(3, 5), (4, 5), (4, 6)]:
        assert_close(fast(x := torch.randn(7, rows).T, n), function(x, n))


@pytest.mark.parametrize(
    ("function", "message"),
    [(network(), "in place"), (lambda x: x.add_(1), "in place"), (torch.special.bessel_j0, "cannot export")],
)
@torch.no_grad()
def test_a_graph_that_it_cannot_take_is_an_error(function, message):
    with pytest.raises(davit.UnsupportedError, match=message):
        torch.compile(function, backend=backend)(torch.randn(2, 3, 8, 8))


def test_a_model_takes_tensors():
    double = davit.compile("""func.func @main(%x: tensor<2xbf16>) -> tensor<2xbf16> {
      %y = stablehlo.add %x, %x : tensor<2xbf16>
      return %y : tensor<2xbf16> }""")
    assert double(nn.Parameter(torch.tensor([1.5, -2]).bfloat16()))[0].tolist() == [3, -4]
