"""The entry point of `python -m hf_dann`, for launchers such as torchrun."""

from hf_dann_cli import main

main()
