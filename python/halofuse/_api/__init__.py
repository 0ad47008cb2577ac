"""The public functions, a file an operator."""
