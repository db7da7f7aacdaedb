"""Recognises the functions of `json`, `orjson` and `csv`, without importing a module that the job has not."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

from mapfold.compiler.code import Constant, Operand


def is_json_loads(function: Any) -> bool:
    if _is_built_in(function, "orjson", "loads"):
        return repr(function("-0")) == "0"  # Versions differ.
    if not _is_of_json(function, "loads"):
        return False
    json = sys.modules["json"]
    return _is_like(json._default_decoder, json.decoder.JSONDecoder(), ignored=("scan_once", "memo"))


def is_json_dumps(function: Any) -> bool:
    if not _is_of_json(function, "dumps"):
        return False
    json = sys.modules["json"]
    is_stock = json.JSONEncoder is json.encoder.JSONEncoder and json.encoder.c_make_encoder is not None
    return is_stock and _is_like(json._default_encoder, json.JSONEncoder())


def is_csv_reader(function: Any) -> bool:
    return _is_built_in(function, "_csv", "reader")


def csv_arguments(options: Mapping[str, Operand]) -> list[Operand] | None:
    """What the generators of csv_rows.py take after the lines. None unless the reader's options are plain constants."""
    chosen = {"delimiter": Constant(","), "quotechar": Constant('"'), **options}
    texts = [each.hint for each in chosen.values() if isinstance(each, Constant) and type(each.hint) is str]
    if len(chosen) != 2 or len(texts) != 2 or texts[1] != '"':
        return None
    if len(texts[0]) != 1 or not texts[0].isascii() or texts[0] in '"\r\n\0':
        return None
    csv = sys.modules["_csv"]
    return [Constant(csv.reader), Constant(csv.field_size_limit), chosen["delimiter"]]


def _is_built_in(function: Any, module: str, name: str) -> bool:
    return type(function) is BuiltinFunctionType and function is getattr(sys.modules.get(module), name, None)


def _is_of_json(function: Any, name: str) -> bool:
    """Asks the function and not the module, in which a job may have put a wrapper."""
    namespace = getattr(sys.modules.get("json"), "__dict__", None)
    return type(function) is FunctionType and function.__globals__ is namespace and function.__code__.co_name == name


def _is_like(shared: Any, fresh: Any, ignored: tuple[str, ...] = ()) -> bool:
    """Whether the encoder or decoder that `json` shares is as it made it. Some programs replace or adjust it."""
    blanks = dict.fromkeys(ignored)
    is_stock = type(shared) is type(fresh) and type(fresh).__module__.startswith("json.")
    return is_stock and vars(shared) | blanks == vars(fresh) | blanks
