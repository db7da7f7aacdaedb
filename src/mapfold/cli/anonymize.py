"""mapfold anonymize: releases a table of personal data, adds rows to a release, or exports hierarchies."""

from __future__ import annotations

import argparse

from mapfold import anonymize as api
from mapfold.anonymize.spec import LABELS, METHODS, SCORES
from mapfold.cli import privacy
from mapfold.cli.tables import names_in, running
from mapfold.log import log_line
from mapfold.report.markup import amount

_DESCRIPTION = """\
Release a table so that nobody in it can be singled out. Only columns that you give a role are released.
The settings may come from a TOML file, named in place of the input; options override it.

  mapfold anonymize add          release new rows of a table that has been released
  mapfold anonymize hierarchies  export the hierarchies that would be built, to edit"""


def main(arguments: list[str]) -> int:
    if subcommand := {"add": _add, "hierarchies": _hierarchies}.get(arguments[0] if arguments else ""):
        return subcommand(arguments[1:])
    example = "mapfold anonymize patients.csv --quasi age,zip,sex --sensitive diagnosis -k 10 -o release/"
    parser = privacy.privacy_parser("anonymize", "INPUT... --quasi COLS -k N -o DIR [options]", _DESCRIPTION, example)
    add = privacy.add_model_options(parser, " (default: 2 with --sensitive)").add_argument
    add("--keep", metavar="COLS", action="append", help="harmless, and released as they are")
    add("--identifier", metavar="COLS", action="append", help="name a person, and are dropped")
    add("--pseudonymize", metavar="COLS", action="append", help="identifiers to replace by keyed pseudonyms")
    add = parser.add_argument_group("method").add_argument
    add("--method", choices=METHODS, help="(default: mondrian)")
    add("--labels", choices=LABELS, help="for columns with no file: ranges and sets, or a built hierarchy's nodes")
    add("--suppress", type=float, metavar="SHARE", help="of the rows that tds, bug and hybrid may withhold, as 0.05")
    add("--score", choices=SCORES, help="by which tds, bug and hybrid choose a move (default: loss)")
    add("--two-phase", type=int, metavar="PARTS", help="search so many random parts first, and then the whole")
    _add_output_options(parser, "a new, private folder for what `anonymize add` will need")
    given = parser.parse_intermixed_args(arguments)

    settings = {"input": given.inputs}
    if given.inputs[0].lower().endswith(".toml"):
        settings = api.read_settings(given.inputs[0]) | ({"input": given.inputs[1:]} if given.inputs[1:] else {})
    names = ("output", "state", "key_file", "method", "labels", "suppress", "score", "two_phase", "allow_repeats")
    keywords = settings | privacy.keywords(given, *names)
    keywords["hierarchy"] = keywords.get("hierarchy", {}) | dict(given.hierarchy or ())
    if not keywords.get("input") or "output" not in keywords:
        parser.error("name the input, and the release's folder with -o")
    with privacy.running_on(keywords["input"], given):
        release = api.anonymize(privacy.opener(keywords.pop("input"), given), overwrite=given.overwrite, **keywords)
    return _tell(release, given)


def _add(arguments: list[str]) -> int:
    description = "Release new rows into a folder of their own, with the settings of the first release."
    example = "mapfold anonymize add june.csv --state private/ -o release-june/"
    parser = privacy.privacy_parser("anonymize add", "INPUT... --state DIR -o DIR [options]", description, example)
    _add_output_options(parser, "the folder that the first release was given", is_added=True)
    given = parser.parse_intermixed_args(arguments)
    with running(given):  # The earlier classes may be many, however small the batch.
        source = privacy.opener(given.inputs, given)
        release = api.add(
            source, given.output, state=given.state, key_file=given.key_file, allow_repeats=bool(given.allow_repeats)
        )
    return _tell(release, given)


def _hierarchies(arguments: list[str]) -> int:
    description = "Write the hierarchies that would be built, to edit and pass to --hierarchy. They list raw values."
    example = "mapfold anonymize hierarchies patients.csv --quasi age,zip -o hierarchies/"
    parser = privacy.privacy_parser("anonymize hierarchies", "INPUT... --quasi COLS -o DIR", description, example)
    privacy.add_quasi_option(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="a new folder")
    privacy.add_common_options(parser)
    given = parser.parse_intermixed_args(arguments)
    with privacy.running_on(given.inputs, given):
        paths = api.export_hierarchies(privacy.opener(given.inputs, given), given.output, quasi=names_in(given.quasi))
    if not given.quiet:
        log_line("\n".join(f"--hierarchy {name}={path}" for name, path in paths.items()))
    return 0


def _add_output_options(parser: argparse.ArgumentParser, state_help: str, is_added: bool = False) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="DIR", required=is_added, help="a new folder for the release")
    if not is_added:
        add("--overwrite", action="store_true", help="replace an earlier job's output, once the new one is complete")
    add("--state", metavar="DIR", required=is_added, help=state_help)
    add("--key-file", metavar="FILE", help="the secret for pseudonyms")
    add("--allow-repeats", action="store_true", default=None, help="go on though a person seems to have several rows")
    privacy.add_common_options(parser)


def _tell(release: api.Release, given: argparse.Namespace) -> int:
    if release.path is None:
        log_line("These rows were released before. Nothing was written.")
    elif not given.quiet:
        losses = ", ".join(f"{name} {loss:.1%}" for name, loss in release.loss_by_column.items())
        lines = {
            "checked": ", ".join(release.models),
            "classes": f"{release.classes:,}, by {release.method}",
            "withheld": amount(release.suppressed, "row") * bool(release.suppressed),
            "lost": f"{release.loss:.2%} of the detail: {losses}",
            "dropped": ", ".join(release.dropped),
            "left out": ", ".join(release.left_out) + " (no role; release with --keep)" * bool(release.left_out),
        }
        details = (f"  {label:<9} {text}" for label, text in lines.items() if text)
        log_line("\n".join([f"Released {amount(release.rows, 'row')} to {release.path}", *details]))
    if release.repeats:
        log_line(
            f"mapfold: warning: {amount(release.repeats, 'row')} may repeat a person. If so, "
            "the models hold for rows, but not for people"
        )
    return 0
