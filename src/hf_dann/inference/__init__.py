"""Inference with a trained model: `Classifier`, evaluation, explanation and ONNX export."""
