"""Indexes the C declarations of a syntax tree, and gives each type its one name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from model import ExtractError
from toolchain import Node

# Handles that do not look like one: typedefs of void*, and a pointer to a struct that only the runtime makes.
VOID_HANDLES = ("hipExternalMemory_t", "hipExternalSemaphore_t", "hipblasHandle_t", "hipblasLtHandle_t")
OPAQUE_STRUCTS = re.compile(r"hipMipmappedArray|hipblasLt\w+Opaque_t")

# The folders of headers whose types are described.
FOLDERS = re.compile(r"hip(rtc|blas|blaslt|blas-common|fft|rand|solver|sparse)?|miopen|rocblas|rocrand|rccl")

# Programs write this name, which a macro redirects to the current revision.
WRITTEN_NAMES = {"hipDeviceProp_tR0600": "hipDeviceProp_t"}


@dataclass
class Member:
    name: str
    spelling: str
    bit_width: int | None


@dataclass
class Record:
    name: str
    layout_key: str
    is_union: bool
    is_nested: bool
    members: list[Member] = field(default_factory=list)


class Declarations:
    def __init__(self, tree: Node) -> None:
        self.functions: dict[str, Node] = {}  # By symbol.
        self.typedefs: dict[str, str] = {}
        self.names: dict[str, str] = {name: name for name in VOID_HANDLES}  # By tag or typedef name.
        self.records: dict[str, Record] = {}
        self.enums: dict[str, Node] = {}
        self.unnamed_enums: list[Node] = []
        self.handles: dict[str, str] = {}  # By the struct that they point to.

        nodes = list(_file_scope(tree))
        self._typedef_names: dict[str, str] = {}  # By the id of the struct or enum.
        for node in nodes:
            if node["kind"] == "TypedefDecl":
                self._add_typedef(node)
            elif node["kind"] == "FunctionDecl" and "mangledName" in node:
                self.functions.setdefault(node["mangledName"], node)
        for node in nodes:
            if _is_tag(node) and folder_of(node):
                self._add_tag(node, self._typedef_names.get(node["id"]) or node.get("name", ""), is_nested=False)
        self._find_handles()

    def is_opaque(self, name: str) -> bool:
        """Whether this is a struct whose contents programs cannot or should not see."""
        return name in self.records and (not self.records[name].members or bool(OPAQUE_STRUCTS.fullmatch(name)))

    def _add_typedef(self, node: Node) -> None:
        self.typedefs[node["name"]] = node["type"]["qualType"]
        target = node["inner"][0]
        if target["kind"] == "ElaboratedType":  # Before clang 22.
            target = target["inner"][0]
        if target["kind"] in ("RecordType", "EnumType"):
            self._typedef_names.setdefault(target["decl"]["id"], node["name"])

    def _add_tag(self, node: Node, declared_name: str, is_nested: bool) -> None:
        if not declared_name:
            if node["kind"] == "EnumDecl":
                self.unnamed_enums.append(node)
            return
        tag = node.get("name")
        name = self.names.get(tag or declared_name) or WRITTEN_NAMES.get(declared_name, declared_name)
        self.names[declared_name] = self.names[tag or declared_name] = name
        if node["kind"] == "EnumDecl":
            self.enums[name] = node
            return
        location = "{file}:{line}:{col}".format(**node["loc"])
        layout_key = tag or (location if is_nested else declared_name)
        record = self.records.setdefault(name, Record(name, layout_key, node["tagUsed"] == "union", is_nested))
        self._add_members(record, node)

    def _add_members(self, record: Record, node: Node) -> None:
        unnamed_type: Node = {}
        for child in node.get("inner", []):
            if _is_tag(child) and child.get("name"):
                self._add_tag(child, child["name"], is_nested=True)
            elif _is_tag(child):
                unnamed_type = child  # Its field comes next.
            elif child["kind"] == "FieldDecl":
                name, spelling = child.get("name", ""), child["type"]["qualType"]
                if unnamed := re.search(r"[\w:]*\((unnamed|anonymous) .*\)", spelling):
                    anonymous_members = sum(not member.name for member in record.members)
                    type_name = f"{record.name}.{name or anonymous_members}"
                    self._add_tag(unnamed_type, type_name, is_nested=True)
                    spelling = spelling.replace(unnamed[0], type_name)
                record.members.append(Member(name, spelling, _bit_width(child)))

    def _find_handles(self) -> None:
        for name, spelling in self.typedefs.items():
            if pointer := re.fullmatch(r"(?:struct )?(\w+) \*", spelling):
                pointee = self.names.get(pointer[1], "")
                if self.is_opaque(pointee):
                    self.handles.setdefault(pointee, name)


def children(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child.get("kind") == kind]


def folder_of(node: Node) -> str:
    return include_folder(node["loc"].get("file", ""))


def include_folder(file: str) -> str:
    """The library that a header belongs to: `hip` for hip/amd_detail/host_defines.h."""
    if PurePath(file).name == "hiprtc.h":
        return "hiprtc"
    return next((part for part in reversed(PurePath(file).parent.parts) if FOLDERS.fullmatch(part)), "")


def _file_scope(node: Node) -> Iterator[Node]:
    for child in node.get("inner", []):
        if child["kind"] == "LinkageSpecDecl" or child.get("name") == "hipblaslt_ext":
            yield from _file_scope(child)
        else:
            yield child


def _is_tag(node: Node) -> bool:
    return node.get("kind") in ("CXXRecordDecl", "EnumDecl") and not node.get("isImplicit")


def _bit_width(member: Node) -> int | None:
    if not member.get("isBitfield"):
        return None
    if "name" not in member:
        raise ExtractError("{file}:{line}: unnamed bit-fields are not supported".format(**member["loc"]))
    return int(children(member, "ConstantExpr")[0]["value"])
