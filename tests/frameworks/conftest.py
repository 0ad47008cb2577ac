import os

# JAX reads these when it starts. It must leave the GPU's memory for torch's tests too.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
