"""Writes hipdnn.json from a JSON description of hipDNN's ABI, since Debian has neither its headers nor its library.

    python3 formats/api/extract/from_hipdnn_abi.py hipdnn-api.json

The description's keys are source, constants, opaque_types, callbacks, enums, structs and functions, with C types.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from model import API_DIRECTORY, Api, Enum, ExtractError, Field, Function, Struct
from type_grammar import Translator

# The newest release that the description was checked against. It also has a few later additions.
VERSION = "10.0"
POINTER_SIZE = 8


def convert(abi: dict[str, Any]) -> Api:
    opaque = abi["opaque_types"]
    # An opaque void* is the caller's own data, which the library only hands back.
    typedefs = {name: "void*" for name, entry in opaque.items() if entry["c_type"] == "void*"}
    typedefs |= dict.fromkeys(abi["callbacks"], "void (*)()")
    handles = [name for name, entry in opaque.items() if name not in typedefs and "defined_by" not in entry]

    def resolve(name: str) -> str | None:
        if name in typedefs:
            return None
        if name not in opaque and name not in abi["enums"] and name not in abi["structs"]:
            raise ExtractError(f"the type `{name}` is not described")
        return name

    translator = Translator(typedefs, {}, resolve)
    enums = [
        Enum(name=name, size=entry["size"], values=[*entry["values"].items(), *entry.get("aliases", {}).items()])
        for name, entry in abi["enums"].items()
    ]
    structs = [_struct(name, entry, translator) for name, entry in abi["structs"].items()]
    functions = [
        Function(
            name=entry["name"],
            returns=translator.translate(entry["return_type"]),
            params=[(parameter["name"], translator.translate(parameter["type"])) for parameter in entry["params"]],
        )
        for entry in abi["functions"]
    ]
    source = "{repository} {root} ({license})".format(**abi["source"])
    return Api("hipdnn", VERSION, handles, abi["constants"], enums, structs, functions, source)


def _struct(name: str, entry: dict[str, Any], translator: Translator) -> Struct:
    fields = [
        Field(name=field["name"], offset=field["offset"], type=translator.translate(field["type"]))
        for field in entry["fields"]
    ]
    # The description gives no alignments, but a pointer has the largest that its types can have.
    if not any(field["type"].startswith("*") for field in fields):
        raise ExtractError(f"the alignment of {name} is unknown")
    return Struct(name=name, size=entry["size"], align=POINTER_SIZE, union=False, fields=fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("description", type=Path, help="the JSON description of the ABI")
    parser.add_argument("--output", type=Path, default=API_DIRECTORY, help="a directory (default: formats/api)")
    arguments = parser.parse_args()
    try:
        convert(json.loads(arguments.description.read_text())).write(arguments.output)
    except KeyError as key:
        sys.exit(f"{parser.prog}: {arguments.description} lacks the key {key}")
    except (ExtractError, OSError, json.JSONDecodeError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
