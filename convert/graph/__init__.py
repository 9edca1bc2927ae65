"""A float network as an editable graph of ONNX operators, whichever format it came in."""
