"""Network architectures and their ONNX export."""
