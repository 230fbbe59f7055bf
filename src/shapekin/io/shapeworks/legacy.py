"""Convert the legacy XML files of ShapeWorks' optimiser and viewer to a `Document`."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from shapekin.arrays import slices
from shapekin.errors import InputError
from shapekin.io.annotations.regions import read_region
from shapekin.io.paths import guard_read, read_bytes, read_text, resolve_cell_path
from shapekin.io.shapeworks.document import Document, StringMap, parse_floats, parse_integers
from shapekin.model.region import Region

CONVERTED_TAGS = (
    "inputs", "distance_transform_files", "point_files", "local_point_files", "world_point_files",
    "domains_per_shape", "fixed_domains", "group_ids", "explanatory_variable",
    "timepts_per_subject", "num_planes_per_input", "cutting_planes", "num_ffcs_per_input", "ffcs",
    "prefix_transform_file",
)  # fmt: skip
"""The tags that are converted to columns or regions."""


def read_xml(path: Path, problems: list[str]) -> Document:
    """Parse an XML file, and store its tags as the section "optimize".

    Errors from missing or unreadable region files are appended to `problems`.
    """
    tags = _parse_tags(path)
    domain_count = max(
        parse_integers(tags.get("domains_per_shape", "1"), "domains_per_shape")[0], 1
    )
    domain_columns = _make_domain_columns(tags, path)
    input_count = len(next(iter(domain_columns.values())))
    if input_count % domain_count or any(
        len(cells) != input_count for cells in domain_columns.values()
    ):
        lengths = ", ".join(f"{len(cells)} for {name}" for name, cells in domain_columns.items())
        raise ValueError(
            f"has lists of lengths {lengths}; expected equal lengths that are a multiple of "
            f"domains_per_shape={domain_count}"
        )
    input_keys = [
        (f"subject {index // domain_count + 1}", str(index % domain_count + 1))
        for index in range(input_count)
    ]
    document = Document({location: {} for location, _ in input_keys}, {"optimize": tags})
    for column, cells in domain_columns.items():
        for (location, domain), cell in zip(input_keys, cells, strict=True):
            document.rows[location][f"{column}_{domain}"] = cell
    for column, cells in _make_subject_columns(tags, input_count, domain_count).items():
        if len(cells) != len(document.rows):
            raise ValueError(
                f"has {len(cells)} values of {column} for {input_count // domain_count} subjects"
            )
        for row, cell in zip(document.rows.values(), cells, strict=True):
            row[column] = cell
    if "inputs" not in tags:
        for row in document.rows.values():
            row["name"] = re.sub(r"[_.](local|world)$", "", Path(row["local_particles_1"]).stem)
    regions = _read_regions(tags, input_count, path, problems)
    document.regions = dict(zip(input_keys, regions, strict=True))
    return document


def _parse_tags(path: Path) -> StringMap:
    """Return the text of each non-empty top-level element, by tag.

    The format has no root element. Adding one also makes entity declarations a parse error.
    """
    text = re.sub(r"^\s*<\?xml[^>]*>", "", read_text(path))
    try:
        root = ElementTree.fromstring(f"<root>{text}</root>")
    except ElementTree.ParseError as error:
        raise ValueError(f"is truncated or not a ShapeWorks XML file ({error})") from None
    tags: StringMap = {}
    for element in root:
        tags.setdefault(element.tag, " ".join((element.text or "").split()))
    return {tag: value for tag, value in tags.items() if value}


def _resolve_path(name: str, xml_path: Path) -> Path:
    """Resolve `name` relative to `xml_path`, falling back to the current directory.

    ShapeWorks uses the current directory, which is usually that of the XML file.
    """
    primary = resolve_cell_path(name, xml_path)
    fallback = resolve_cell_path(name, Path.cwd() / xml_path.name)
    return fallback if fallback.exists() and not primary.exists() else primary


def _make_domain_columns(tags: StringMap, path: Path) -> dict[str, list[str]]:
    """Return the columns that have one cell per input, that is, per subject and domain."""
    if "inputs" in tags:
        tag_by_column = {"shape": "inputs", "start_particles": "point_files"}
    else:
        world_tag = "world_point_files" if "world_point_files" in tags else "point_files"
        local_tag = "local_point_files" if "local_point_files" in tags else world_tag
        tag_by_column = {"local_particles": local_tag, "world_particles": world_tag}
        tag_by_column |= {"shape": "distance_transform_files"} if local_tag != world_tag else {}
    columns = {
        column: [str(_resolve_path(name, path).absolute()) for name in tags[tag].split()]
        for column, tag in tag_by_column.items()
        if tag in tags
    }
    if not {"shape", "local_particles"} & columns.keys():
        raise ValueError("is not a ShapeWorks XML file: it has no <inputs> or <point_files>")
    if "inputs" in tags:
        output_directory = _resolve_path(tags.get("output_dir", "."), path).absolute()
        stems = [Path(name).stem for name in columns["shape"]]
        for frame in ("local", "world"):
            columns[f"{frame}_particles"] = [
                f"{output_directory / stem}_{frame}.particles" for stem in stems
            ]
    if "prefix_transform_file" in tags:
        columns["alignment"] = _read_matrices(_resolve_path(tags["prefix_transform_file"], path))
    return columns


def _read_matrices(path: Path) -> list[str]:
    """Read a 4-byte count followed by 4 × 4 float64 matrices. Return each matrix as text."""
    with guard_read(path):
        matrices = np.frombuffer(read_bytes(path)[4:], np.float64).reshape(-1, 16)
    return [" ".join(map(repr, matrix)) for matrix in matrices.tolist()]


def _make_subject_columns(
    tags: StringMap, input_count: int, domain_count: int
) -> dict[str, list[str]]:
    """Return the columns that have one cell per subject."""
    columns = {}
    if fixed_inputs := set(parse_integers(tags.get("fixed_domains", ""), "fixed_domains")):
        fixed_rows = {index // domain_count for index in fixed_inputs}
        if max(fixed_inputs) >= input_count or len(fixed_inputs) != len(fixed_rows) * domain_count:
            raise ValueError(
                f"fixed_domains is {tags['fixed_domains'][:40]!r}; expected indices below "
                f"{input_count} that include every input of each fixed subject"
            )
        columns["fixed"] = [str(row in fixed_rows) for row in range(input_count // domain_count)]
    for tag in ("group_ids", "explanatory_variable"):
        if cells := tags.get(tag, "").split():
            columns[tag] = cells[::domain_count] if len(cells) == input_count else cells
    visit_count = parse_integers(tags.get("timepts_per_subject", "1"), "timepts_per_subject")[0]
    if visit_count > 1:
        columns["person"] = [
            str(row // visit_count + 1) for row in range(input_count // domain_count)
        ]
    return columns


def _read_regions(
    tags: StringMap, input_count: int, path: Path, problems: list[str]
) -> list[Region]:
    """Return one region per input, from its cutting planes and free-form constraint (FFC)."""

    def partition_items(tag: str, item_count: int) -> list[slice]:
        counts = parse_integers(tags.get(tag, ""), tag) or [item_count // input_count] * input_count
        if len(counts) != input_count or sum(counts) != item_count:
            raise ValueError(
                f"{tag} is {tags.get(tag, '')[:40]!r}; expected {input_count} counts, one per "
                f"input, that sum to {item_count}"
            )
        return slices(counts)

    values = parse_floats(tags.get("cutting_planes", ""), "cutting_planes")
    if len(values) % 9:
        raise ValueError(f"cutting_planes has {len(values)} numbers; expected 9 per plane")
    planes, ffc_files = np.reshape(values, (-1, 3, 3)), tags.get("ffcs", "").split()
    regions = []
    for plane_slice, ffc_slice in zip(
        partition_items("num_planes_per_input", len(planes)),
        partition_items("num_ffcs_per_input", len(ffc_files)),
        strict=True,
    ):
        if len(names := ffc_files[ffc_slice]) > 1:
            raise ValueError(
                f"has {len(names)} ffcs for one input; expected at most 1, so put their loops "
                "into one file"
            )
        region = Region()
        try:
            region = read_region(_resolve_path(names[0], path)) if names else region
        except InputError as error:
            problems.append(f"{path}: {error}")
        try:
            regions.append(replace(region, planes=planes[plane_slice]))
        except InputError as error:
            raise ValueError(str(error)) from None
    return regions
