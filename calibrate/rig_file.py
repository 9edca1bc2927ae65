"""Writing measured settings into a rig file, whose comments and layout are kept."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from ripeline.edge.files import write_whole
from ripeline.edge.rig.reading import read_document


def write_settings(path: Path, settings: Mapping[str, Any]) -> None:
    """`settings` maps `table.key` to a value. The file is made if there is none."""
    document = read_document(path) if path.exists() else tomlkit.document()
    for name, value in settings.items():
        table_name, key = name.split(".")
        table = document.setdefault(_as_typed(table_name, document), tomlkit.table())
        table[_as_typed(key, table)] = value
    write_whole(path.resolve(), tomlkit.dumps(document))


def _as_typed(key: str, table: Mapping[str, Any]) -> str:
    """Rig files may use any letter case."""
    return next((typed for typed in table if typed.lower() == key), key)
