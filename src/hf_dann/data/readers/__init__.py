"""Readers that convert files to Arrow tables, preserving the original columns."""

from hf_dann.data.readers.files import FileOptions, read_file, read_standard_input

__all__ = ["FileOptions", "read_file", "read_standard_input"]
