"""Writing a plan as a standard ONNX or TFLite file."""


class Unsupported(Exception):
    """The format or the target cannot hold part of this graph. The message names the part."""
