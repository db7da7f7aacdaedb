"""The source of code that travels by value, such as a notebook's, whose file a worker may not have."""

import marshal
from types import CodeType

sent: dict[str, str] = {}  # By path.


def load_code(marshalled: bytes, source: str) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if source:
        sent[code.co_filename] = source
    return code
