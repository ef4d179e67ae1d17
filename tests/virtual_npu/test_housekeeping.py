import pytest
import torch

from pypto.virtual_npu import format_of
from pypto.virtual_npu.state import state


def test_selecting_makes_the_device_available():
    torch.zeros(1, device="npu")
    assert (torch.npu.is_available(), torch.npu.device_count()) == (False, 0)
    torch.npu.set_device("npu:2")
    assert torch.npu.is_available()
    assert torch.ones(1).npu().device.index == torch.npu.current_device() == 2
    with torch.npu.device(1):
        assert torch.ones(1, device="npu").device.index == 1
    assert torch.npu.current_device() == 2


@pytest.mark.parametrize("device", ["cpu", "npu:x", -1])
def test_a_wrong_device_is_refused(device):
    with pytest.raises(ValueError, match=str(device)):
        torch.npu.set_device(device)
    assert not torch.npu.is_available()


def test_a_pinning_loader_works_on_the_selected_device():
    torch.npu.set_device(0)
    loader = torch.utils.data.DataLoader(torch.arange(4), batch_size=4, pin_memory=True)
    assert [batch.npu().tolist() for batch in loader] == [[0, 1, 2, 3]]


@pytest.mark.parametrize(("arch", "is_950"), [("DAV_2201", False), ("DAV_3510", True)])
def test_the_device_claims_the_chosen_chip(monkeypatch, arch, is_950):
    monkeypatch.setattr(state, "arch", lambda: arch)
    assert (torch.npu.get_soc_version() == 260) == is_950
    assert (torch.npu.get_device_properties(0).cube_core_num > 24) == is_950


def test_generators_for_the_device_repeat_their_numbers():
    torch.npu.set_device(0)
    generators = [torch.Generator(device=name).manual_seed(5) for name in ("npu:0", "cpu")]
    first, second = (torch.rand(3, device="npu", generator=source) for source in generators)
    assert torch.equal(first, second)
    assert isinstance(torch.default_generator, torch.Generator)


def test_streams_and_events():
    side = torch.npu.Stream()
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    with pytest.raises(RuntimeError, match="recorded"):
        start.elapsed_time(end)
    with torch.npu.stream(side):
        assert torch.npu.current_stream() is side
        side.record_event(end)
    assert torch.npu.current_stream() is torch.npu.default_stream()
    assert end.query() and start.elapsed_time(end) > 0


def test_memory_is_counted_until_the_last_view_goes():
    before = torch.npu.memory_allocated()
    torch.npu.reset_peak_memory_stats()
    view = torch.zeros(1 << 20, device="npu")[:1]
    assert torch.npu.memory_allocated() == pytest.approx(before + (4 << 20), abs=1 << 16)
    del view
    assert torch.npu.memory_allocated() <= before < torch.npu.max_memory_allocated()


def test_a_format_labels_memory_and_keeps_values():
    import torch_npu

    plain = torch.randn(3, 5).npu()
    fractal = torch_npu.npu_format_cast(plain, torch_npu.Format.FRACTAL_NZ)
    assert torch.equal(fractal, plain)
    assert [format_of(x) for x in (fractal, fractal[1:], plain, fractal.cpu())] == [29, 29, 2, 2]
    assert torch_npu.get_npu_format(torch_npu.npu_format_cast(fractal, 2)) == torch_npu.Format.ND


def test_the_rest_is_refused_by_name():
    import torch_npu

    assert torch_npu.npu is torch.npu
    with pytest.raises(AttributeError, match=r"torch_npu\.npu_fusion_attention is not part of"):
        torch_npu.npu_fusion_attention()
    assert not hasattr(torch.npu, "mstx")
