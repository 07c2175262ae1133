"""Treadle's failures. Each message is one line that names the cause."""


class Error(Exception):
    pass


class InvalidInputError(Error, ValueError):
    """A file, an option or a prompt is wrong."""


class ContextOverflowError(InvalidInputError):
    """The prompt does not fit the context."""


class OutOfMemoryError(Error, MemoryError):
    """The work does not fit the memory."""


class UnavailableError(Error, OSError):
    """The disk, the network or a device failed."""
