"""Writes a trained policy as an ONNX model or as C, with a card that says what it is."""
