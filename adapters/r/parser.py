"""Parse R's serialization format with rdata, which builds plain records and evaluates nothing."""

import re
import sys
import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from rdata.parser import RObject
from rdata.parser._ascii import ParserASCII
from rdata.parser._binary import ParserBinary
from rdata.parser._parser import BYTECODE_SPECIAL_SET, Parser, parse_r_object_info
from rdata.parser._xdr import ParserXDR

from debias.errors import UnsupportedModelError

MAX_OBJECTS = 2**24
# R nests each term of a formula inside the last, so a wide table gives a deep file.
_MAX_FRAMES = 100_000
# The low byte of an object's flags is its kind. The next bits say which parts it has.
_STRING, _NUMBERS, _RAW, _PACKAGE, _BASE_NAMESPACE, _UNBOUND, _NIL = 9, 14, 24, 248, 250, 252, 254
_HAS_ATTRIBUTES, _KIND_AND_PARTS = 0x200, 0xFFF
_NA = -1  # as the length of a string
_BYTECODE_PARTS = {kind.value for kind in BYTECODE_SPECIAL_SET}
_describe = lru_cache(64)(parse_r_object_info)
_NULL = RObject(_describe(_NIL), None, None)


class _Parser(Parser):
    """Adds limits to rdata, and passes over the objects that it does not know.

    A model that was fitted inside a function carries that function's variables, of any kind.
    """

    def __init__(self, data: memoryview, **options: Any) -> None:
        super().__init__(data, **options)  # type: ignore[arg-type, call-arg]
        self._n_bytes, self._n_objects = len(data), 0
        self._unread: list[int] = []

    def parse_int(self) -> int:
        return self._unread.pop() if self._unread else self._next_int()

    def _next_int(self) -> int:
        return super().parse_int()

    def _parse_length(self) -> int:
        return self._checked(self.parse_int())

    def _checked(self, length: int) -> int:
        if not 0 <= length <= self._n_bytes:
            raise ValueError(f"a vector claims {length:,} entries")
        return length

    def _parse_array(self, dtype: Any) -> Any:
        return self._parse_array_values(dtype, self._parse_length())

    def _parse_vector_value(self, reference_list: Any, bytecode_rep_list: Any = None) -> Any:
        length = self._parse_length()
        self._n_objects += length
        if self._n_objects > MAX_OBJECTS:
            raise UnsupportedModelError(
                f"The R file holds over {MAX_OBJECTS:,} objects, which is beyond the limit for a "
                "model. Save the model alone, with saveRDS, or fit it with fewer or smaller trees."
            )
        return [self.parse_R_object(reference_list, bytecode_rep_list) for _ in range(length)]

    def _parse_bytecode(self, reference_list: Any, bytecode_rep_list: Any = None) -> Any:
        if bytecode_rep_list is None:  # rdata reads this length next, and allocates that much
            self._unread.append(self._parse_length())
        return super()._parse_bytecode(reference_list, bytecode_rep_list)

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
    ) -> RObject:
        if info_int not in _BYTECODE_PARTS:  # which alone have no flags
            flags = self.parse_int()
            # Large files consist of these, which rdata's general path reads several times slower.
            if flags == _NUMBERS:
                return RObject(_describe(flags), self.parse_double_array(), None)
            if flags & _KIND_AND_PARTS == _STRING:
                length = self.parse_int()
                text = None if length == _NA else self.parse_string(self._checked(length))
                return RObject(_describe(flags), text, None)
            if flags == _NIL or self._pass_over(flags, reference_list):
                return _NULL
            self._unread.append(flags)
            bytecode_rep_list = None  # a function among a function's constants starts its own
        return super().parse_R_object(reference_list, bytecode_rep_list, info_int)

    def _pass_over(self, flags: int, references: list[RObject]) -> bool:
        kind = flags & 0xFF
        if kind == _RAW:
            self._pass_over_bytes(self._parse_length())
            if flags & _HAS_ATTRIBUTES:
                self.parse_R_object(references)
        elif kind == _PACKAGE:
            self.parse_int()
            self._parse_vector_value(references)
            references.append(_NULL)
        return kind in (_RAW, _PACKAGE, _BASE_NAMESPACE, _UNBOUND)

    def _pass_over_bytes(self, length: int) -> None:
        self.parse_string(length)


class _Xdr(_Parser, ParserXDR):
    def _next_int(self) -> int:
        if len(word := self.file.read(4)) < 4:
            raise ValueError("it ends early")
        return int.from_bytes(word, signed=True)


class _Native(_Parser, ParserBinary):
    pass


class _Text(_Parser, ParserASCII):
    def _parse_array_values(self, dtype: Any, length: int) -> Any:
        if dtype is not np.float64:
            return super()._parse_array_values(dtype, length)
        return np.array([_number(self._readline()) for _ in range(length)], dtype)

    def _pass_over_bytes(self, length: int) -> None:
        for _ in range(length):
            int(self._readline(), 16)

    def check_complete(self) -> None:
        if self.file.read().strip():
            raise ValueError("text follows its end")


def _number(line: str) -> float:
    """Read a number, which `ascii = NA` writes in hexadecimal."""
    return np.nan if line == "NA" else float.fromhex(line) if "x" in line else float(line)


def parse(stream: memoryview) -> tuple[RObject, str]:
    """Return the object in a stream, and the encoding of the session that wrote it, if recorded."""
    header = re.match(rb"([ABX])\r?\n", stream)
    assert header
    parser_class: Any = {b"A": _Text, b"B": _Native, b"X": _Xdr}[header[1]]
    # Compact sequences stay compact, since a few bytes of them can claim any length.
    parser = parser_class(stream[header.end() :], expand_altrep=False, altrep_constructor_dict={})
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _MAX_FRAMES))
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # of impossible flags
            parsed = parser.parse_all()
        parser.check_complete()
    except (AssertionError, NotImplementedError, UnboundLocalError, UserWarning) as error:
        raise ValueError(str(error) or "its parts do not fit together") from None
    finally:
        sys.setrecursionlimit(limit)
    return parsed.object, parsed.extra.encoding or ""
