"""Create a virtual environment that reuses this interpreter's torch, if it has one."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path


def main(folder: Path) -> None:
    venv.create(folder, with_pip=True, symlinks=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "pip>=25.1"], check=True)

    # Not --system-site-packages, which would miss a torch that is in another virtual environment.
    torch = importlib.util.find_spec("torch")
    if torch is not None and torch.origin is not None:
        shared = Path(torch.origin).parents[1]
        (packages,) = folder.glob("lib/python*/site-packages")
        (packages / "reused-torch.pth").write_text(f"{shared}\n")
        print(f"Reusing the torch in {shared}")


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("halofuse needs Python 3.10 or later; name one, as in `make PYTHON=python3.12`")
    main(Path(sys.argv[1]))
