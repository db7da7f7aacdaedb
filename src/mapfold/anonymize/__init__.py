"""Releases a table of personal data so that it meets privacy models, and measures the risks of any table."""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mapfold.anonymize.auditing import audit
    from mapfold.anonymize.errors import UnmetRequest
    from mapfold.anonymize.growing import add
    from mapfold.anonymize.publishing import anonymize, export_hierarchies
    from mapfold.anonymize.results import Audit, Release
    from mapfold.anonymize.spec import read_settings

__all__ = ["Audit", "Release", "UnmetRequest", "add", "anonymize", "audit", "export_hierarchies", "read_settings"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that a worker never imports the driver."""
        for module in ("errors", "results", "spec", "auditing", "publishing", "growing") if name in __all__ else ():
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
