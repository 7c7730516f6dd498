"""The record of a training run, its formatting, and its output directory."""
