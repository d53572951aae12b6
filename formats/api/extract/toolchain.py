"""Asks clang about headers, and nm about libraries."""

import json
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model import ExtractError

Node = dict[str, Any]
"""A node of clang's JSON syntax tree."""


@dataclass
class Layout:
    size: int
    align: int
    field_bit_offsets: list[int]


@dataclass
class Macro:
    file: str
    body: str


@dataclass
class Compiler:
    """Clang, with one set of headers. They are read as C++, because MIOpen's beta API is not valid C."""

    command: Sequence[str]
    headers: Sequence[str]

    def syntax_tree(self) -> Node:
        tree: Node = json.loads(self._dump("", "-ast-dump=json"), object_hook=_LocationFiller())
        return tree

    def macros(self) -> dict[str, Macro]:
        """The object-like macros."""
        macros = {}
        file = ""
        for line in self._run("", "-E", "-dD").splitlines():
            if marker := re.match(r'# \d+ "(.*)"', line):
                file = marker[1]
            elif definition := re.fullmatch(r"#define (\w+) (.+)", line):
                macros[definition[1]] = Macro(file, definition[2])
        return macros

    def evaluate(self, expressions: Iterable[str]) -> dict[str, int]:
        """The values of integer constant expressions."""
        ordered = list(expressions)
        enumerators = "".join(f"value{index} = (__int128)({text}),\n" for index, text in enumerate(ordered))
        probe = f"enum class HiptapeProbe : __int128 {{ {enumerators} }};"
        tree = json.loads(self._dump(probe, "-ast-dump=json", "-ast-dump-filter=HiptapeProbe"))
        values = (int(enumerator["inner"][0]["value"]) for enumerator in tree.get("inner", []))
        return dict(zip(ordered, values, strict=True))

    def layouts(self, type_names: Iterable[str]) -> dict[str, Layout]:
        """The layouts of these structs and of all inside them, by unqualified name or else by FILE:LINE:COLUMN."""
        probe = "".join(f"static_assert(sizeof({name}));\n" for name in type_names)
        pattern = r"Type: ([^\n]*)\n.*?\bSize:(\d+).*?Alignment:(\d+).*?FieldOffsets: \[(.*?)\]"
        layouts = {}
        for spelling, size, align, offsets in re.findall(
            pattern, self._dump(probe, "-fdump-record-layouts-simple"), re.DOTALL
        ):
            key = re.split(r"::| ", spelling)[-1].removesuffix(")")
            layouts[key] = Layout(int(size) // 8, int(align) // 8, json.loads(f"[{offsets}]"))
        return layouts

    def exported_functions(self, library: str) -> set[str]:
        path = _output([*self.command, f"-print-file-name={library}"]).strip()
        if not Path(path).is_absolute():
            raise ExtractError(f"clang does not find {library}: run this under tests/with-rocm")
        symbols = _output(["nm", "--dynamic", "--defined-only", path])
        return set(re.findall(r"^\w+ [TWi] (\w+)", symbols, re.MULTILINE))

    def _dump(self, code: str, *frontend_flags: str) -> str:
        return self._run(code, "-fsyntax-only", *(word for flag in frontend_flags for word in ("-Xclang", flag)))

    def _run(self, code: str, *flags: str) -> str:
        includes = "".join(f"#include <{header}>\n" for header in self.headers)
        return _output([*self.command, "-std=c++17", "-w", *flags, "-x", "c++", "-"], includes + code)


class _LocationFiller:
    """Restores a location's file and line, which clang omits when they are those of the previous one."""

    def __init__(self) -> None:
        self.file = ""
        self.line = 0

    def __call__(self, node: Node) -> Node:
        if "tokLen" in node:
            self.file = node.setdefault("file", self.file)
            self.line = node.setdefault("line", self.line)
        node.pop("range", None)  # Unused, and most of the tree's memory.
        expansion: Node = node.get("expansionLoc", node)
        return expansion


def _output(command: Sequence[str], stdin: str = "") -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ExtractError(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout
