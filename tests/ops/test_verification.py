import numpy as np
import pytest
import torch

import pypto
from pypto.error import FeError, VerifyError
from pypto.language import verification

VERIFYING = {"enable_pass_verify": True}


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    monkeypatch.setattr(verification, "_goldens", [])
    monkeypatch.setattr(verification, "_printing", dict(verification._printing))


@pypto.jit
def double(x: pypto.Tensor([pypto.DYNAMIC, 2]), y: pypto.Tensor([pypto.DYNAMIC, 2]), name="y$row"):
    for i in pypto.loop(0, x.shape[0], 2):
        block = pypto.view(x, [2, 2], [i, 0]) * 2
        pypto.pass_verify_print("row", i, block, cond=i > 0)
        pypto.pass_verify_save(block, name, row=i)
        y[i:, :] = block


@pytest.fixture
def x(tmp_path, monkeypatch):
    monkeypatch.setenv("TILE_FWK_OUTPUT_DIR", str(tmp_path))
    return torch.arange(6.0).reshape(3, 2) / 3


def test_nothing_happens_unless_verifying(x, tmp_path, capsys):
    pypto.set_verify_golden_data(goldens=[None, x])
    double(x, torch.empty_like(x))
    assert not capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_prints_and_saves_the_valid_box_on_each_iteration(x, tmp_path, capsys, backend):
    pypto.set_print_options(precision=2)
    with pypto.options(verify_options=VERIFYING), pypto.backend(backend):
        double(x, torch.empty_like(x))
    assert capsys.readouterr().out == "row 2 [[2.67 3.33]]\n"
    saved = [np.load(tmp_path / "tensor" / f"y{row}.npy") for row in (0, 2)]
    assert np.array_equal(np.concatenate(saved), x * 2)


def test_narrow_floats_are_shown_as_numbers(tmp_path, capsys):
    x = pypto.from_torch(torch.tensor([1.5, -2.0]).bfloat16())
    folder = {"pass_verify_save_tensor_dir": str(tmp_path / "chosen")}
    with pypto.options(verify_options=VERIFYING | folder), pypto.function("show", x):
        pypto.pass_verify_print(x, pypto.cast(x, pypto.DT_FP8E4M3))
        pypto.pass_verify_save(x, "x.npy")
    pypto.runtime._device_run_once_data_from_host(x)
    assert capsys.readouterr().out == "[ 1.5 -2. ] [ 1.5 -2. ]\n"
    assert np.load(tmp_path / "chosen/x.npy").tolist() == [1.5, -2]


def test_a_file_name_needs_its_keywords(x):
    with pytest.raises(FeError, match=r"uses \$column"):
        double(x, torch.empty_like(x), "y$column")


def test_goldens_are_compared_as_they_stand_at_the_launch(x):
    golden, y = torch.zeros_like(x), torch.empty_like(x)
    pypto.set_verify_golden_data(goldens=[None, golden])
    with pypto.options(verify_options=VERIFYING):
        golden.copy_(x * 2 + 5e-4)
        double(x, y)
        golden[2, 1] = 7
        with pytest.raises(VerifyError, match=r"`y`.* 1 of 6 elements, first at \[2, 1\].* of 7"):
            double(x, y)
        pypto.set_verify_golden_data()
        double(x, y)
    assert torch.equal(y, x * 2)


def test_verify_runs_one_checked_launch(x):
    y = torch.empty_like(x)
    pypto.verify(double, [x], [y], [(x * 2).numpy()])
    with pytest.raises(VerifyError, match="differs from its golden"):
        pypto.verify(double, [x], [y], [x])
    with pytest.raises(VerifyError, match=r"its golden has \[2\]"):
        pypto.verify(double, [x], [y], [x[0]])
    assert not verification._goldens


def test_an_integer_result_differs_from_a_fractional_golden(x):
    whole = torch.ones(3, 2, dtype=torch.int32)
    pypto.verify(double, [whole], [whole.clone()], [whole * 2.0])
    with pytest.raises(VerifyError, match=r"2 instead of 2\.5"):
        pypto.verify(double, [whole], [whole.clone()], [whole * 2.5])
