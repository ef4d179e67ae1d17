import pytest
import torch

from pypto.virtual_npu import capture


def test_nothing_runs_until_replay_and_each_replay_sees_new_inputs():
    x, total = torch.ones(3).npu(), torch.zeros(3).npu()
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        doubled = x * 2
        scratch = torch.empty_like(x)
        assert capture(lambda: scratch.host.copy_(doubled.host + 1))
        total += scratch
        best = scratch.view(1, 3).max(1)
    assert total.tolist() == [0, 0, 0]
    graph.replay()
    x.copy_(torch.tensor([0.0, 5.0, 1.0]))
    graph.replay()
    assert total.tolist() == [4, 14, 6]
    assert (best.values.item(), best.indices.item()) == (11, 1)
    assert not capture(pytest.fail)


@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.cpu, torch.Tensor.nonzero])
def test_values_cannot_be_read_during_capture(read):
    x, graph = torch.ones(1).npu(), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="being captured"), torch.npu.graph(graph):
        read(x)
    with pytest.raises(RuntimeError, match="holds no capture"):
        graph.replay()
    assert (x + 1).item() == 2
