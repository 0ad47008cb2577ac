"""Adds the dependencies that have no wheel for musl, which no requirement's marker can single out.

These are the hooks of a `tool.dynamic-metadata` provider.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from packaging import tags


def dynamic_metadata(settings: Mapping[str, Any], project: object) -> dict[str, list[str]]:
    is_musl = any(tag.startswith("musllinux") for tag in tags.platform_tags())
    return {"dependencies": [] if is_musl else settings["dependencies"]}


def dynamic_wheel(settings: object) -> dict[str, bool]:
    """So that an installer does not take the sdist's list for its own."""
    return {"dependencies": True}
