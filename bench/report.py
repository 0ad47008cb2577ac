"""Tables of results, under the name of the hardware that gave them."""

from __future__ import annotations

import importlib
import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import halofuse

Row = Mapping[str, object]


def peer(name: str) -> ModuleType | None:
    """The library if it is installed. Its absence is reported, so a missing row is no mystery."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        print(f"({name} is left out: {error})\n")
        return None


def _hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor()
    return f"{name}, {torch.get_num_threads()} threads, {halofuse.backends().instruction_set}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return "" if value is None else str(value)


def shape_name(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))


class Report:
    def __init__(self, device: str) -> None:
        self.setting = (
            f"{_hardware(device)}; torch {torch.__version__}; halofuse {halofuse.__version__}"
        )
        self.tables: dict[str, list[Row]] = {}
        print(f"{self.setting}\n")

    def table(self, title: str, rows: Iterable[Row]) -> None:
        self.tables[title] = rows = list(rows)
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [columns, ["---"] * len(columns)]
        lines += [[_cell(row.get(column)) for column in columns] for row in rows]
        print(
            f"### {title}", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True
        )

    def as_dict(self) -> dict[str, Any]:
        return {"setting": self.setting, "tables": self.tables}
