"""The exceptions that the C ABI's status codes become."""


class Error(RuntimeError):
    """Any failure of kernjit's."""


class InvalidArgument(Error, ValueError):
    """A bad argument, setting or file. Nothing was launched or written."""


class NotReady(Error):
    """The kernel is not at hand, and the miss policy or a freeze forbids getting it."""
