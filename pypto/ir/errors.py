"""The exceptions users see. `pypto.error` exports them."""

import linecache

from pypto.ir.source import Source


class PyptoError(Exception):
    """Base of every pypto error. With a `source`, it prints the user's line."""

    def __init__(self, message: str = "", source: Source | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.source = source

    def __str__(self) -> str:
        lines = [self.message]
        for position in self.source.path() if self.source else ():
            lines.append(f'  File "{position.file}", line {position.line}, in {position.function}')
            if text := linecache.getline(position.file, position.line).strip():
                lines.append(f"    {text}")
        return "\n".join(lines)


class ParserError(PyptoError):
    """The kernel uses Python that has no meaning in a kernel."""


class RenderedParserError(ParserError):
    """A parser error that already shows its source."""


class PyptoGeneralError(PyptoError):
    """Any other failure of a kernel call."""


class FeError(PyptoGeneralError):
    """An operation or a call got operands that do not suit it."""


class PyptoRtError(PyptoGeneralError):
    """A launch failed."""


class PassError(PyptoGeneralError):
    """The compiler could not lower the program."""


class VerifyError(PyptoGeneralError):
    """Values differ from the expected ones."""
