"""The exceptions. The native library raises them by name."""


class Error(Exception):
    """Why a model could not be compiled, loaded or called. As a string, it shows the place and the help too.

    `line` and `column` count from 1 in the model's text. In an ONNX model, `line` counts the nodes of the main graph.
    An `Error` of no subclass is a bug in Davit.
    """

    def __init__(
        self,
        text: str,
        message: str | None = None,
        help: str | None = None,
        line: int | None = None,
        column: int | None = None,
    ) -> None:
        super().__init__(text)
        self.message, self.help, self.line, self.column = message or text, help, line, column


class InvalidError(Error, ValueError):
    """The model, its data or the request is wrong."""


class UnsupportedError(Error):
    """The model is right, and Davit cannot compile it."""


class LimitError(Error):
    """The model exceeds one of Davit's limits, or the machine's memory."""
