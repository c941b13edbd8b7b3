"""Recipes: the commands and settings with which one commit of a repository may be set up, built and tested."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class FileCondition(NamedTuple):
    """The file `file_name` is non-empty, and matches `regex`."""

    file_name: str
    regex: str = ""


@dataclass(frozen=True)
class Recipe:
    """One candidate for a repository's settings. The steps of `setup` and of `build` are joined with `&&`."""

    name: str
    """A label for the user, such as `uv.lock, pytest`."""
    setup: tuple[str, ...]
    build: tuple[str, ...]
    test: str
    format_setup: str = ""
    """The last step of `setup`, which installs the formatter. That of the newest commit is used for all commits."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The other repository settings, such as `format`, `env`, `services` and `test_paths`."""
    conditions: tuple[FileCondition, ...] = ()
    """Why its tools apply. Where commits need different recipes, the protocol's commands test one of these."""
    needs_proof: bool = False
    """Whether it is too speculative to be written without a successful test run."""

    @property
    def commands(self) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        """`setup`, `build` and `test`."""
        return self.setup, self.build, self.test


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge repository settings. Mappings are updated, lists are joined without duplicates, and other values replaced.

    `services` may be a list of built-in names, and is returned as a mapping.
    """
    merged_settings: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if key == "services" and isinstance(value, list | tuple):
                value = {name: {} for name in value}
            if isinstance(value, Mapping):
                value = {**merged_settings.get(key, {}), **value}
            elif isinstance(value, list | tuple):
                value = list(dict.fromkeys([*merged_settings.get(key, []), *value]))
            merged_settings[key] = value
    return merged_settings
