# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False, always_allow_keywords=False
# cython: optimize.unpack_method_calls=False
"""The per-record path. It turns objects into frames of bytes and back, and does no I/O of its own.

native.pxd declares what other extensions see, and native.pyi documents what Python sees. The parts are included
rather than imported so that calls between them compile to direct calls. Their order does not matter, since every
class that one part extends from another is declared in native.pxd.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from mapfold.kernel.headers cimport *

from mapfold.kernel import key_rules, layout_tables, layouts, misuse, pickling, text_rules

END = object()
CALLBACKS = (
    key_rules.encode_other, pickling.dumps, pickling.loads, text_rules.encode_field,
    (layout_tables.for_writing, layout_tables.for_reading, layout_tables.for_keys, layout_tables.version,
     layouts.learn_to_write, layouts.learn_to_read, key_rules.learn_key),
)
import_kernel()

include "codecs.pxi"
include "collectors.pxi"
include "counts.pxi"
include "groups.pxi"
include "joins.pxi"
include "kept.pxi"
include "lines.pxi"
include "process.pxi"
include "sinks.pxi"
include "streams.pxi"
include "totals.pxi"
