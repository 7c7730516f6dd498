"""ONNX export, for inference with only `onnxruntime` and `tokenizers`."""
