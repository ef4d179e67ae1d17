"""Runs programs recorded with `pypto.function` on the simulator."""

from collections.abc import Sequence

from pypto.frontend.recorded import run_last_function
from pypto.frontend.recording import backend
from pypto.language.tensor import Tensor


def _cost_model_run_once_data_from_host(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """Runs the function that was recorded last on the simulator, values included."""
    with backend("sim"):
        run_last_function(*inputs, *outputs)
