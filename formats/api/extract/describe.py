"""Describes one library: its exported functions, the types that they reach, and its enums and constants."""

import re
from collections.abc import Iterable
from functools import cached_property

from declarations import VOID_HANDLES, Declarations, Member, Record, children, folder_of, include_folder
from model import Api, Enum, ExtractError, Field, Function, Struct
from toolchain import Compiler, Layout, Macro, Node
from type_grammar import Translator

CONSTANT_NAME = re.compile(r"(hip|HIP_|miopen|MIOPEN_)(?!.*VERSION)\w+")
BUILD_SETTINGS_HEADER = "/config.h"

# Numbers that C++ declares by a template, or as plain bits: the model's name, and the type of each part.
NUMBERS = {
    "hipComplex": ("hipComplex", "f32", "xy"),
    "hipFloatComplex": ("hipComplex", "f32", "xy"),
    "hipDoubleComplex": ("hipDoubleComplex", "f64", "xy"),
    "hipblasHalf": ("hipblasHalf", "u16", "x"),
    "hipblasBfloat16": ("hipblasBfloat16", "u16", "x"),
    "rocblas_bfloat16": ("rocblas_bfloat16", "u16", "x"),
    "half": ("half", "u16", "x"),
}


class Describer:
    """Describes libraries in turn. A type belongs to the first that needs it, and later ones do not repeat it."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self.declared = Declarations(compiler.syntax_tree())
        self.macros = compiler.macros()
        self.translator = Translator(self.declared.typedefs, self.declared.handles, self._resolve)
        self.described: set[str] = set()

    def describe(self, name: str, version: str, symbols: set[str]) -> Api:
        enums = [enum for enum, node in self.declared.enums.items() if folder_of(node) == name]
        api = Api(name, version, [], self._constants(name), self._enums(enums), [], self._functions(symbols))
        self._add_types(api)
        return api

    def describe_alone(self, name: str, version: str, symbols: set[str], of_hip: set[str]) -> Api:
        """With every type that it needs but HIP's, since a trace may hold it without the libraries that share those."""
        self.described = set(of_hip)
        api = Api(name, version, [], {}, [], [], self._functions(symbols))
        self._add_types(api)
        own = {enum for enum, node in self.declared.enums.items() if folder_of(node) == name}
        api.enums = self._enums((own | self.described & self.declared.enums.keys()) - of_hip)
        return api

    def _functions(self, symbols: set[str]) -> list[Function]:
        if missing := sorted(symbols - self.declared.functions.keys()):
            raise ExtractError(f"exported but not declared; add to an undeclared_*.h: {', '.join(missing)}")
        return [self._function(symbol) for symbol in symbols]

    def _add_types(self, api: Api) -> None:
        for function in api.functions:
            for type_text in (function["returns"], *(type_text for _, type_text in function["params"])):
                self._add_reached(api, type_text)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        records = self.declared.records.values()
        return self.compiler.layouts(record.name for record in records if record.members and not record.is_nested)

    def _resolve(self, spelled_name: str) -> str | None:
        if spelled_name in NUMBERS:
            return NUMBERS[spelled_name][0]
        name = self.declared.names.get(spelled_name.rpartition("::")[2])
        if name is None:
            if spelled_name not in self.declared.typedefs:
                raise ExtractError(f"the type `{spelled_name}` is not supported")
            return None
        return "void" if self.declared.is_opaque(name) and name not in self.declared.handles else name

    def _function(self, symbol: str) -> Function:
        node = self.declared.functions[symbol]
        params = []
        for parameter in children(node, "ParmVarDecl"):
            type_text = self.translator.translate(parameter["type"]["qualType"])
            params.append((parameter.get("name") or _name_after_type(type_text), type_text))
        if len(dict(params)) < len(params):
            raise ExtractError(f"{symbol} has two parameters of one name")
        returns = self.translator.translate(node["type"]["qualType"].partition("(")[0])
        namespace = re.match(r"_ZN\d+([a-z_]+)\d", symbol)
        name = f"{namespace[1]}::{node['name']}" if namespace else node["name"]
        function = Function(name=name, returns=returns, params=params)
        if symbol != name:
            function["symbol"] = symbol
        if node.get("variadic"):
            function["variadic"] = True
        return function

    def _add_reached(self, api: Api, type_text: str) -> None:
        name = _innermost(type_text)
        if name in self.described:
            return
        self.described.add(name)
        if name in VOID_HANDLES or name in self.declared.handles.values():
            api.handles.append(name)
        elif name in NUMBERS:
            _, part, names = NUMBERS[name]
            size = int(part[1:]) // 8
            fields = [Field(name=each, offset=size * index, type=part) for index, each in enumerate(names)]
            api.structs.append(Struct(name=name, size=size * len(names), align=size, union=False, fields=fields))
        elif record := self.declared.records.get(name):
            struct = self._struct(record, self.layouts[record.layout_key])
            api.structs.append(struct)
            for field in struct["fields"]:
                self._add_reached(api, field["type"])

    def _struct(self, record: Record, layout: Layout) -> Struct:
        fields = [self._field(*placed) for placed in zip(record.members, layout.field_bit_offsets, strict=True)]
        return Struct(name=record.name, size=layout.size, align=layout.align, union=record.is_union, fields=fields)

    def _field(self, member: Member, bit_offset: int) -> Field:
        type_text = self.translator.translate(member.spelling)
        if member.bit_width is None:
            return Field(name=member.name, offset=bit_offset // 8, type=type_text)
        if not re.fullmatch(r"[ui]\d+", type_text):
            raise ExtractError(f"the bit-field {member.name} is not a plain integer")
        first_bit = bit_offset % int(type_text[1:])
        offset = (bit_offset - first_bit) // 8
        return Field(name=member.name, offset=offset, type=type_text, bits=(first_bit, member.bit_width))

    def _enums(self, wanted: Iterable[str]) -> list[Enum]:
        enums = {name: _enumerators([self.declared.enums[name]]) for name in wanted}
        values = self.compiler.evaluate(enumerator for names in enums.values() for enumerator in names)
        sizes = self.compiler.evaluate(f"sizeof({names[0]})" for names in enums.values())
        return [
            Enum(name=name, size=sizes[f"sizeof({names[0]})"], values=[(each, values[each]) for each in names])
            for name, names in enums.items()
        ]

    def _constants(self, folder: str) -> dict[str, int]:
        names = [
            name
            for name, macro in self.macros.items()
            if include_folder(macro.file) == folder
            and not macro.file.endswith(BUILD_SETTINGS_HEADER)
            and self._is_integer(macro)
        ]
        names += _enumerators(node for node in self.declared.unnamed_enums if folder_of(node) == folder)
        return self.compiler.evaluate(filter(CONSTANT_NAME.fullmatch, names))

    def _is_integer(self, macro: Macro) -> bool:
        """Whether it is built from integer literals alone: no string, float, pointer or other name for a type."""
        identifiers = set(re.findall(r"\b[A-Za-z_]\w*", macro.body)) - {"int", "unsigned"}
        return bool(re.fullmatch(r"[\w ()<>|&~+*-]+", macro.body)) and all(
            name in self.macros and self.macros[name] is not macro and self._is_integer(self.macros[name])
            for name in identifiers
        )


def _enumerators(enums: Iterable[Node]) -> list[str]:
    return [enumerator["name"] for node in enums for enumerator in children(node, "EnumConstantDecl")]


def _innermost(type_text: str) -> str:
    return re.split(r"[*\] ]", type_text)[-1]


def _name_after_type(type_text: str) -> str:
    """A name for an unnamed parameter: `stream` for a hipStream_t."""
    stem = re.sub(r"^(hip|miopen)|_t$", "", _innermost(type_text))
    return stem[0].lower() + stem[1:]
