"""Releases a table of personal data so that it meets privacy models, and measures the risks of any table."""

from typing import TYPE_CHECKING

from mapfold.extras import lazy_exports

if TYPE_CHECKING:
    from mapfold.anonymize.auditing import audit
    from mapfold.anonymize.errors import UnmetRequest
    from mapfold.anonymize.growing import add
    from mapfold.anonymize.publishing import anonymize, export_hierarchies
    from mapfold.anonymize.results import Audit, Release
    from mapfold.anonymize.spec import read_settings

__all__ = ["Audit", "Release", "UnmetRequest", "add", "anonymize", "audit", "export_hierarchies", "read_settings"]

_MODULES = ("errors", "results", "spec", "auditing", "publishing", "growing")

if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_exports(globals(), dict.fromkeys(_MODULES, "tables"))
