"""The torch.compile back end. docs/compile.md has the order of its steps.

Importing this package is cheap. PyTorch imports `backend`, and with it the compiler, by the entry point.
"""
