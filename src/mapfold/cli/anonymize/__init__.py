"""mapfold anonymize: releases a table of personal data."""

from __future__ import annotations

from mapfold import anonymize as api
from mapfold.anonymize.spec import LABELS, METHODS, SCORES
from mapfold.cli import privacy
from mapfold.cli.anonymize.releases import add_release_options, tell_of
from mapfold.cli.options import add_options
from mapfold.cli.parser import Parser

COMMANDS = {
    "add": "release new rows of a table that has been released",
    "hierarchies": "export the hierarchies that would be built, to edit",
}


def parser() -> Parser:
    parser = privacy.privacy_parser(
        "anonymize",
        "INPUT... --quasi COLS -k N -o DIR [options]",
        "Release a table so that nobody in it can be singled out. Only columns that you give a role are released.\n"
        "The settings may come from a TOML file, named in place of the input; options override it.",
        "mapfold anonymize patients.csv --quasi age,zip,sex --sensitive diagnosis -k 10 -o release/",
        commands=COMMANDS,
    )
    privacy.add_model_options(parser, " (default: 2 with --sensitive)")
    add = parser.section("columns")
    add("--keep", metavar="COLS", action="append", help="harmless, and released as they are")
    add("--identifier", metavar="COLS", action="append", help="name a person, and are dropped")
    add("--pseudonymize", metavar="COLS", action="append", help="identifiers to replace by keyed pseudonyms")
    add = parser.section("method")
    add("--method", metavar="NAME", choices=METHODS, help=f"{', '.join(METHODS)} (default: mondrian)")
    add("--labels", choices=LABELS, help="for columns with no file: ranges and sets, or a built hierarchy's nodes")
    add("--suppress", type=float, metavar="SHARE", help="of the rows that tds, bug and hybrid may withhold, as 0.05")
    add("--score", choices=SCORES, help="by which tds, bug and hybrid choose a move (default: loss)")
    add("--two-phase", type=int, metavar="PARTS", help="search so many random parts first, and then the whole")
    add_options(parser, "--output", "--overwrite")
    add_options(parser, "--state", help="a new, private folder for what `anonymize add` will need")
    add_release_options(parser)
    return parser


def main(arguments: list[str]) -> int:
    given = parser().parse_intermixed_args(arguments)
    settings = {"input": given.inputs}
    if given.inputs[0].lower().endswith(".toml"):
        settings = api.read_settings(given.inputs[0]) | ({"input": given.inputs[1:]} if given.inputs[1:] else {})
    names = ("output", "state", "key_file", "method", "labels", "suppress", "score", "two_phase", "allow_repeats")
    keywords = settings | privacy.keywords(given, *names)
    keywords["hierarchy"] = keywords.get("hierarchy", {}) | dict(given.hierarchy or ())
    if not keywords.get("input") or "output" not in keywords:
        parser().error("name the input, and the release's folder with -o")
    with privacy.running_on(keywords["input"], given):
        release = api.anonymize(privacy.opener(keywords.pop("input"), given), overwrite=given.overwrite, **keywords)
    tell_of(release, given)
    return 0
