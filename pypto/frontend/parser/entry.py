"""The class of jit kernels."""

from pypto.frontend.kernel import JitCallableWrapper

__all__ = ["JitCallableWrapper"]
