"""What a first release and an added one share: their options, and their summary."""

from __future__ import annotations

import argparse

from mapfold import anonymize as api
from mapfold.cli import privacy
from mapfold.cli.parser import Parser
from mapfold.cli.summary import detail, tell
from mapfold.log import log_line
from mapfold.sizes import amount


def add_release_options(parser: Parser) -> None:
    add = parser.section("identities")
    add("--key-file", metavar="FILE", help="the secret for pseudonyms")
    add("--allow-repeats", action="store_true", default=None, help="go on though a person seems to have several rows")
    privacy.add_common_options(parser)


def tell_of(release: api.Release, given: argparse.Namespace) -> None:
    if release.path is None:
        log_line("These rows were released before. Nothing was written.")
    else:
        losses = ", ".join(f"{name} {loss:.1%}" for name, loss in release.loss_by_column.items())
        lines = {
            "checked": ", ".join(release.models),
            "classes": f"{release.classes:,}, by {release.method}",
            "withheld": amount(release.suppressed, "row") * bool(release.suppressed),
            "lost": f"{release.loss:.2%} of the detail: {losses}",
            "dropped": ", ".join(release.dropped),
            "left out": ", ".join(release.left_out) + " (no role; release with --keep)" * bool(release.left_out),
        }
        details = (detail(label, text) for label, text in lines.items() if text)
        tell(given, f"Released {amount(release.rows, 'row')} to {release.path}", *details)
    if release.repeats:
        log_line(
            f"mapfold: warning: {amount(release.repeats, 'row')} may repeat a person. If so, "
            "the models hold for rows, but not for people"
        )
