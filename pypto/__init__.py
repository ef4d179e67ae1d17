"""An independent implementation of the PyPTO tile language, for CPU, simulator and NPU."""

# ruff: noqa: F401, F403

from pypto import (
    cost_model,
    distributed,
    error,
    experimental,
    frontend,
    operation,
    pypto_impl,
    runtime,
    virtual_npu,
)
from pypto.cost_model import _cost_model_run_once_data_from_host
from pypto.frontend import jit
from pypto.frontend.recorded import (
    Function,
    from_torch,
    function,
    get_current_function,
    get_last_function,
)
from pypto.frontend.recording import backend, profile
from pypto.ir.dtypes import DataType
from pypto.language.configuration import *
from pypto.language.enums import CachePolicy, CompStage, RunMode, StatusType, TileOpFormat
from pypto.language.loops import is_loop_begin, is_loop_end, loop, loop_unroll
from pypto.language.memory import assemble, reshape, view
from pypto.language.ops import *
from pypto.language.options import (
    get_codegen_options,
    get_conv_tile_shapes,
    get_cube_tile_shapes,
    get_current_scope,
    get_debug_options,
    get_host_options,
    get_options_tree,
    get_pass_options,
    get_vec_tile_shapes,
    get_verify_options,
    options,
    reset_options,
    set_codegen_options,
    set_conv_tile_shapes,
    set_cube_tile_shapes,
    set_debug_options,
    set_host_options,
    set_matrix_size,
    set_options,
    set_pass_options,
    set_semantic_label,
    set_vec_tile_shapes,
    set_verify_options,
)
from pypto.language.platform import platform
from pypto.language.symbolic import ceildiv, cond
from pypto.language.symbolic import maximum as max
from pypto.language.symbolic import minimum as min
from pypto.language.tensor import Tensor
from pypto.language.verification import *
from pypto.runs.files import load_run
from pypto.runs.run import Run
from pypto.symbolic_scalar import SymbolicScalar, SymInt

# The module of this name was imported above, so importing it later leaves the class in place.
symbolic_scalar = SymbolicScalar
tensor = Tensor

DYN = StatusType.DYN
DYNAMIC = StatusType.DYNAMIC
STATIC = StatusType.STATIC

DT_INT4 = DataType.DT_INT4
DT_INT8 = DataType.DT_INT8
DT_INT16 = DataType.DT_INT16
DT_INT32 = DataType.DT_INT32
DT_INT64 = DataType.DT_INT64
DT_FP8 = DataType.DT_FP8
DT_FP16 = DataType.DT_FP16
DT_FP32 = DataType.DT_FP32
DT_BF16 = DataType.DT_BF16
DT_HF4 = DataType.DT_HF4
DT_HF8 = DataType.DT_HF8
DT_UINT8 = DataType.DT_UINT8
DT_UINT16 = DataType.DT_UINT16
DT_UINT32 = DataType.DT_UINT32
DT_UINT64 = DataType.DT_UINT64
DT_BOOL = DataType.DT_BOOL
DT_DOUBLE = DataType.DT_DOUBLE
DT_FP8E4M3 = DataType.DT_FP8E4M3
DT_FP8E5M2 = DataType.DT_FP8E5M2
DT_FP8E8M0 = DataType.DT_FP8E8M0
DT_FP4_E2M1X2 = DataType.DT_FP4_E2M1X2
DT_FP4_E1M2X2 = DataType.DT_FP4_E1M2X2
DT_FP4_E2M1 = DataType.DT_FP4_E2M1
DT_FP4_E1M2 = DataType.DT_FP4_E1M2
DT_BOTTOM = DataType.DT_BOTTOM


def _card_arch() -> str | None:
    from pypto.backends import npu

    return npu.card_arch()


virtual_npu.install(lambda: platform.npuarch)
if not virtual_npu.is_installed():
    platform.find_card = _card_arch
