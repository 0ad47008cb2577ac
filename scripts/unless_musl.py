"""Adds the dependencies that have no wheel for musl, which no requirement's marker can single out.

These are the hooks of a `tool.dynamic-metadata` provider.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from packaging import tags


def _unless_musl(requirements: list[str]) -> list[str]:
    return [] if any(tag.startswith("musllinux") for tag in tags.platform_tags()) else requirements


def dynamic_metadata(settings: Mapping[str, Any], project: object) -> dict[str, list[str]]:
    return {"dependencies": _unless_musl(settings["dependencies"])}


def get_requires_for_dynamic_metadata(settings: Mapping[str, Any]) -> list[str]:
    return _unless_musl(settings["build-requires"])


def dynamic_wheel(settings: object) -> dict[str, bool]:
    """So that an installer does not take the sdist's list for its own."""
    return {"dependencies": True}
