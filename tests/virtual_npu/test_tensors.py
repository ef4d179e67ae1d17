"""Ordinary torch code gives the same values on the virtual device as on the CPU."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pypto.virtual_npu import NpuTensor


def assign(x):
    x[[0, 2], 1:] = 5.0
    x[x < 0] = -1.0
    x[:, 0] += x[:, 1]
    x[3] = torch.arange(4.0)
    return x


EXPRESSIONS = {
    "maths": lambda x: (x @ x.T).softmax(-1).log() * torch.tensor(2.0),
    "casts": lambda x: x.bfloat16().to(torch.float8_e4m3fn).float().view(torch.int32),
    "indexing": lambda x: x[[2, 0]][:, torch.tensor([1, 3])] + x[x > 0].sum(),
    "assignment": assign,
    "topk": lambda x: x.topk(2).indices,
    "lists": lambda x: torch.cat(x.split([1, 3])[::-1]),
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], None, 0, True),
    "convolution": lambda x: F.conv2d(x[None, None], x[None, None, :2, :2]),
    "complex": lambda x: torch.view_as_real(torch.polar(x.abs(), x).conj() * 2),
    "out": lambda x: torch.add(x, x, out=x.new_empty(0)).t_().unsqueeze_(0),
    "random": lambda x: torch.randn_like(x) + torch.randint(9, (4,), device=x.device),
    "factories": lambda x: torch.eye(4, device=x.device)[torch.randperm(4, device=x.device)],
    "literal": lambda x: torch.tensor([[1, 2]], device=x.device) + torch.arange(2, device=x.device),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_torch_code_gives_the_cpu_result(name, mode):
    x = torch.randn(4, 4)
    results = []
    for operand in (x.to("npu:0"), x):
        torch.manual_seed(1)
        with mode():
            results.append(EXPRESSIONS[name](operand))
    assert results[0].device == torch.device("npu:0")
    assert_close(results[0].cpu(), results[1])


@pytest.mark.parametrize("device", ["npu", "npu:0", 0])
def test_every_spelling_of_the_device(device):
    x = torch.ones(2, device=device)
    assert isinstance(x, NpuTensor) and x.is_npu and str(x.device) == "npu:0"


def test_views_share_memory_and_transfers_copy():
    source = torch.zeros(2, 3)
    x = source.npu()
    x[1].host.fill_(7)
    x.cpu().fill_(9)
    assert x.tolist() == [[0] * 3, [7] * 3]
    assert not source.any()
    assert x.npu() is x


def test_mistakes_that_fail_on_a_card_fail_here():
    x = torch.ones(3).npu()
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        x.numpy()


def test_assert_close_tells_equal_from_unequal():
    x = torch.randn(5, device="npu")
    assert_close(x, x.clone())
    with pytest.raises(AssertionError, match="Mismatched elements: 5 / 5"):
        assert_close(x, x + 1)


def test_printing():
    x = torch.tensor([1.5, 2.0]).npu()
    assert repr(x) == "tensor([1.5000, 2.0000], device='npu:0')"
    assert f"{x[0]:.2f}" == "1.50"


def test_replacing_data_replaces_the_values():
    layer = torch.nn.Linear(2, 2, bias=False).npu()
    layer.weight.data = torch.eye(2).npu() * 3
    assert layer.half()(torch.ones(2).half().npu()).tolist() == [3, 3]


@pytest.mark.parametrize("index", [0, 3])
def test_training_matches_the_cpu(index):
    on_cpu = torch.nn.Linear(4, 2)
    on_npu = copy.deepcopy(copy.deepcopy(on_cpu).npu(index))
    x = torch.randn(5, 4)
    for model in (on_cpu, on_npu):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        model(x.to(model.weight.device)).square().sum().backward()
        optimiser.step()
    assert_close(on_npu.weight.cpu(), on_cpu.weight)


def test_saved_tensors_load_on_either_device():
    x = torch.randn(3).npu()
    file = io.BytesIO()
    torch.save(x, file)
    assert_close(torch.load(io.BytesIO(file.getvalue())), x)
    assert_close(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"), x.cpu())


def test_other_threads_see_the_device():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: torch.ones(2, device="npu").sum()).result().item() == 2


@pytest.mark.parametrize("key", ["PrivateUse1", "CompositeExplicitAutograd"])
def test_custom_operators_receive_npu_tensors(key):
    with torch.library._scoped_library("virtual_npu_test", "FRAGMENT") as library:
        library.define("mark(Tensor x) -> Tensor")
        library.impl("mark", lambda x: x + x.is_npu, key)
        assert torch.ops.virtual_npu_test.mark(torch.zeros(1).npu()).tolist() == [1]
