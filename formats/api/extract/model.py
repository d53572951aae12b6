"""The JSON files that describe one library's API. Types are strings, as `type_grammar` describes them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

API_DIRECTORY = Path(__file__).resolve().parent.parent


class ExtractError(Exception):
    """The input cannot be described faithfully."""


class Enum(TypedDict):
    name: str
    size: int
    values: list[tuple[str, int]]


class Field(TypedDict):
    name: str  # Empty for an anonymous member.
    offset: int
    type: str
    bits: NotRequired[tuple[int, int]]  # A bit-field's first bit within `type`, and its width.


class Struct(TypedDict):
    name: str
    size: int
    align: int
    union: bool
    fields: list[Field]


class Function(TypedDict):
    name: str
    returns: str
    params: list[tuple[str, str]]
    symbol: NotRequired[str]  # Only where it differs from the name.
    variadic: NotRequired[bool]


@dataclass
class Api:
    name: str
    version: str
    handles: list[str]
    constants: dict[str, int]
    enums: list[Enum]
    structs: list[Struct]
    functions: list[Function]
    source: str | None = None

    def write(self, directory: Path, is_catalogued: bool = False) -> None:
        """Writes NAME/declarations.json, sorted and with one item per line so that diffs read well.

        The functions of a catalogued library go into NAME/functions.jsonl instead.
        """
        texts = {"name": self.name, "version": self.version, "source": self.source}
        members = [_member(key, text) for key, text in texts.items() if text is not None]
        members.append(_block('"handles":[', map(_compact, sorted(self.handles)), "]"))
        members.append(_block('"constants":{', (_member(*item) for item in sorted(self.constants.items())), "}"))
        functions = [] if is_catalogued else self.functions
        for key, items in (("enums", self.enums), ("structs", self.structs), ("functions", functions)):
            # Sorting the lines sorts by name, which is each item's first key.
            members.append(_block(f'"{key}":[', sorted(map(_compact, items)), "]"))
        path = directory / self.name / "declarations.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text("{\n" + ",\n".join(members) + "\n}\n")
        if is_catalogued:
            lines = sorted(map(_compact, self.functions))
            path.with_name("functions.jsonl").write_text("".join(f"{line}\n" for line in lines))
        print(f"{path}: {len(self.functions)} functions, {len(self.structs)} structs, {len(self.enums)} enums")


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _member(key: str, value: object) -> str:
    return f"{_compact(key)}:{_compact(value)}"


def _block(opening: str, lines: Iterable[str], closing: str) -> str:
    body = ",\n".join(f"  {line}" for line in lines)
    return f"{opening}\n{body}\n{closing}" if body else opening + closing
