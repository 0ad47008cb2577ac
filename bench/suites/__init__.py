"""One module an operator family, each with `on_cuda(report)` and `on_cpu(report)`."""
