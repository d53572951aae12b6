"""Turns C's spelling of a type into the model's, for LP64:

void | bool | char | u8 u16 u32 u64 | i8 i16 i32 i64 | usize | f32 f64
fn                 any function pointer
*T | *const T      T is the pointee
[N]T
Name               a handle, enum or struct
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

PRIMITIVES = {
    "void": "void",
    "bool": "bool",
    "char": "char",
    "signed char": "i8",
    "unsigned char": "u8",
    "short": "i16",
    "unsigned short": "u16",
    "int": "i32",
    "unsigned int": "u32",
    "long": "i64",
    "unsigned long": "u64",
    "long long": "i64",
    "unsigned long long": "u64",
    "size_t": "usize",
    "float": "f32",
    "double": "f64",
    **{f"int{bits}_t": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": f"u{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass
class Translator:
    typedefs: Mapping[str, str]
    """C spellings, by typedef name."""
    handles: Mapping[str, str]
    """Handle names, by the struct that they point to."""
    resolve: Callable[[str], str | None]
    """The model's name for a handle, enum or struct; None for any other typedef."""

    def translate(self, spelling: str) -> str:
        return self._qualified(spelling)[0]

    def _qualified(self, spelling: str) -> tuple[str, bool]:
        """The type, and whether it is const: only a pointer to it records that."""
        spelling = spelling.strip()
        if re.search(r"\(\*(const)?\)\s*\(", spelling):
            return "fn", False
        if array := re.fullmatch(r"(.*?)\[(\d+)\](.*)", spelling):
            element, is_const = self._qualified(array[1] + array[3])
            return f"[{array[2]}]{element}", is_const
        if pointer := re.fullmatch(r"(.*)[*&]\s*(const)?", spelling):
            return self._pointer_to(pointer[1]), bool(pointer[2])

        words = spelling.split()
        is_const = "const" in words
        name = " ".join(word for word in words if word not in ("const", "volatile", "struct", "union", "enum"))
        if known := PRIMITIVES.get(name) or self.resolve(name):
            return known, is_const
        target, target_is_const = self._qualified(self.typedefs[name])
        return target, is_const or target_is_const

    def _pointer_to(self, spelling: str) -> str:
        pointee, is_const = self._qualified(spelling)
        return self.handles.get(pointee) or (f"*const {pointee}" if is_const else f"*{pointee}")
