"""The exceptions that pypto raises."""

from pypto.ir.errors import (
    FeError,
    ParserError,
    PassError,
    PyptoError,
    PyptoGeneralError,
    PyptoRtError,
    RenderedParserError,
    VerifyError,
)

__all__ = [
    "FeError",
    "ParserError",
    "PassError",
    "PyptoError",
    "PyptoGeneralError",
    "PyptoRtError",
    "RenderedParserError",
    "VerifyError",
]
