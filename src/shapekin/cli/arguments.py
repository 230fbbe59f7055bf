"""Arguments that several commands share.

Each has the name and type of a keyword of the Python function, so a command forwards it unchanged.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from click import BadParameter, argument, option

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all of `decorators`, in the given order."""

    def apply_decorators(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def single_option(*names: str, **settings: Any) -> Decorator:
    """Return an option that rejects a second, different value instead of ignoring the first."""

    def get_only_value(_context: Any, _option: Any, values: Sequence[Any]) -> Any:
        if len(set(values)) > 1:
            raise BadParameter(f"expected one value, got {', '.join(map(str, values))}")
        return values[0] if values else None

    if "default" in settings:
        settings["default"] = [settings["default"]]
    return option(*names, multiple=True, callback=get_only_value, **settings)


def parse_assignments(_context: Any, _option: Any, tokens: Sequence[str]) -> dict[str, str] | None:
    values: dict[str, str] = {}
    for token in tokens:
        key, separator, value = token.partition("=")
        if not separator:
            raise BadParameter(f"expected KEY=VALUE, got {token!r}")
        if values.setdefault(key.strip(), value) != value:
            raise BadParameter(f"{key} is given twice, as {values[key.strip()]} and {value}")
    return values or None


def _parse_conditions(_context: Any, _option: Any, tokens: Sequence[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for token in tokens:
        column, separator, value = token.partition("=")
        if not separator or column.endswith(("<", ">", "!")):
            raise BadParameter(f"expected COLUMN=VALUE, got {token!r}")
        conditions.setdefault(column.strip(), []).append(value)
    return conditions


def _parse_point_counts(
    _context: Any, _option: Any, tokens: Sequence[str]
) -> int | dict[str, int] | None:
    try:
        if not any("=" in token for token in tokens):
            return int(tokens[-1]) if tokens else None
        pairs = (token.split("=") for token in ",".join(tokens).split(","))
        return {name.strip(): int(count) for name, count in pairs}
    except ValueError:
        raise BadParameter(f"expected N or PART=N, got {' '.join(tokens)!r}") from None


def out_option(metavar: str, help: str = "The output file.", *, required: bool = True) -> Decorator:
    return option("-o", "--out", type=Path, metavar=metavar, required=required, help=help)


def seed_option(help: str) -> Decorator:
    return option("--seed", default=0, metavar="S", help=help)


def mirror_option(default: str | None, description: str) -> Decorator:
    help = f"auto also mirrors by shape; sides only by the side column. Default: {description}."
    return option("--mirror", default=default, metavar="auto|sides", help=help)


# fmt: off
model = argument("path", type=Path, metavar="MODEL.h5", help="A model or fitted file.")
inputs = argument(
    "inputs", type=Path, nargs=-1, required=True, metavar="INPUT...",
    help="A directory, shape files, a subject table or a ShapeWorks project.",
)
output_directory = argument(
    "output_directory", type=Path, metavar="DIR", help="The output directory."
)
spacing = single_option(
    "--spacing", type=float, metavar="LENGTH",
    help="The voxel size of masks. Default: from the mean's thickness.",
)
threads = option(
    "--threads", type=int, metavar="T", help="Default: all cores available to the job."
)
overwrite = option("--overwrite", is_flag=True, help="Replace an existing result.")
as_json = option("--json", "as_json", is_flag=True, help="Print JSON.")

labels = combine_decorators(
    single_option("--label", metavar="L",
                  help="The label in label maps: 12, a segment's name, 1,2 (their union) or all."),
    option("--part", "parts", multiple=True, callback=parse_assignments, metavar="NAME=LABEL",
           help="A named part and its label. Repeat for each part."),
)
config = combine_decorators(
    option("--points", multiple=True, callback=_parse_point_counts, metavar="[PART=]N",
           help="Point count per subject (default 1024), or per named part."),
    option("--align", metavar="HOW",
           help="Alignment: rigid (default), similarity, affine or none."),
    option("--set", "options", multiple=True, callback=parse_assignments,
           metavar="[METHOD.]KEY=VALUE",
           help="Set a method option; `shapekin methods NAME` lists them."),
    seed_option("Random seed."),
)
long_run = combine_decorators(
    threads,
    option("--checkpoint-every", type=float, metavar="SECONDS",
           help="Default: 30, or more if saving exceeds 1% of the time."),
    option("--max-time", type=float, metavar="SECONDS",
           help="Time limit, after which the run saves and exits with status 75."),
    option("--skip-bad", is_flag=True,
           help="Skip invalid subjects, and list them in a table."),
    overwrite,
)

realign = option(
    "--align", metavar="HOW",
    help="Alignment: rigid, similarity, affine or none. Default: that of the build.",
)
covariates = single_option(
    "--covariates", type=Path, metavar="TABLE", help="Additional covariates, joined on `id`."
)
comparison_scope = combine_decorators(
    option("--reference", multiple=True, metavar="GROUP",
           help="Compare each group with this one. Default: every pair."),
    option("--where", multiple=True, callback=_parse_conditions, metavar="COLUMN=VALUE",
           help="Use only these subjects. Repeat a column to accept several values."),
    single_option("--field", metavar="NAME", help="Test this field instead of the shape."),
    single_option("--part", metavar="NAME", help="Test only this part, aligned by itself."),
)
resampling = combine_decorators(
    option("--permutations", default=10_000, metavar="N",
           help="Number of sign flips (default 10000)."),
    seed_option("Random seed of the sign flips and cross-validation folds."),
)
comparison = combine_decorators(
    option("--adjust", multiple=True, metavar="TERM",
           help="Adjust for this term: a column such as size, a:b or log(a)."),
    single_option("--person", metavar="COLUMN",
                  help="Person id, for repeated measures. Default: a column named person."),
    covariates,
    option("--exclude", multiple=True, metavar="ID", help="Exclude this subject from comparisons."),
    option("--groups", is_flag=True, help="Treat numbers in --by as group labels."),
    option("--categorical", multiple=True, metavar="COLUMN", help="Treat it as categorical."),
    option("--numeric", multiple=True, metavar="COLUMN", help="Treat it as numeric (linear)."),
    realign,
)
# fmt: on
