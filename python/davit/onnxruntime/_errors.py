"""ONNX Runtime's exceptions. Each is a `davit.Error` too."""

from davit._errors import Error


class Fail(Error):
    """A failure of none of the other kinds, such as a lack of memory."""


class InvalidArgument(Error):
    """A call's inputs or outputs do not suit the model."""


class InvalidGraph(Error):
    """The model's nodes do not fit together."""


class InvalidProtobuf(Error):
    """The file is no ONNX model."""


class NoSuchFile(Error):
    """The model's file does not exist."""


class NotImplemented(Error):
    """The model or an option needs something that Davit lacks."""


class RuntimeException(Error):
    """Never raised, but programs name it among those that they catch."""


class EPFail(Error):
    """Never raised, but programs name it among those that they catch."""


def _as(kind: type[Error], error: Error) -> Error:
    return kind(str(error), error.message, error.help, error.line, error.column)
