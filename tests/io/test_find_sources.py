from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.volume import Volume
from shapekin.io.sources.discovery import find_sources
from shapekin.model.source import DEFAULT_PART_NAME, PartSource, Source

VERTICES = np.eye(4)[:, :3]
FACES = np.array([[0, 1, 2], [0, 3, 1]])


@pytest.fixture
def create_files(tmp_path):
    def write_files(*names, text="1,2,3\n"):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return [tmp_path / name for name in names]

    return write_files


def list_ids(inputs):
    return [source.id for source in find_sources(inputs)]


def test_directory_is_sorted_naturally_and_other_files_are_ignored(tmp_path, create_files):
    create_files(
        "s10.PLY", "s2.nii.gz", "S1.v2.seg.nrrd", "._s2.ply", "~$a.xlsx", "a.txt", "old/s3.ply"
    )
    create_files("s2_landmarks.csv")
    assert list_ids(str(tmp_path)) == ["S1.v2", "s2", "s10"]


def test_csv_clouds_are_distinguished_from_tables(tmp_path, create_files):
    create_files("a.csv")
    create_files("b.csv", text="id,x,y,z\n1,2,3,4\n")
    (age_table,) = create_files("ages.csv", text="id,age,height\na,50,170\n")
    assert list_ids(tmp_path) == ["a", "b"]
    with pytest.raises(InputError, match="no `file` column"):
        find_sources(age_table)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["p1/mri/aseg.mgz", "p2/mri/aseg.mgz"], ["p1", "p2"]),
        (["ill/a.ply", "well/a.ply", "well/b.ply"], ["ill_a", "well_a", "well_b"]),
        (["a.ply", "again/a.ply"], ["a", "again"]),
    ],
)
def test_colliding_stems_use_differing_path_components(create_files, names, expected):
    assert list_ids(create_files(*names)) == expected


def test_table_sets_all_source_fields(tmp_path, create_files):
    create_files("shapes/a.nii", "shapes/b.nii", "a.fcsv")
    text = (
        "ID;File;Side;Label;Landmarks;Age\n"
        "one;shapes\\a.nii;Left;1, 2;a.fcsv;61,5\n;shapes/b.nii;r;17.0;NA;\n"
    )
    (table,) = create_files("subjects.csv", text=text)
    path_a, path_b = tmp_path / "shapes/a.nii", tmp_path / "shapes/b.nii"
    expected = [
        Source(
            "one",
            {DEFAULT_PART_NAME: PartSource(path_a, "1,2")},
            "L",
            tmp_path / "a.fcsv",
            {"Age": "61.5"},
        ),
        Source("b", {DEFAULT_PART_NAME: PartSource(path_b, "17")}, "R", None, {"Age": ""}),
    ]
    assert find_sources(table) == find_sources(tmp_path) == expected
    assert find_sources(table, label="all")[0].parts[DEFAULT_PART_NAME].label == "all"


def test_parts_come_from_columns_or_labels(create_files):
    path_a, path_b = create_files("a.nii", "b.nii")
    (table,) = create_files("t.csv", text="file_Hip,label_Hip,file_knee\na.nii,3,b.nii\n")
    assert find_sources(table)[0].parts == {
        "Hip": PartSource(path_a, "3"),
        "knee": PartSource(path_b),
    }
    assert find_sources(table, parts={"knee": "4"})[0].parts["knee"] == PartSource(path_b, "4")
    (source,) = find_sources(path_a, parts={"head": "1", "tail": "2"})
    assert source.parts == {"head": PartSource(path_a, "1"), "tail": PartSource(path_a, "2")}
    with pytest.raises(InputError, match="no part 'toe'"):
        find_sources(table, parts={"toe": "4"})
    with pytest.raises(InputError, match="has the parts"):
        find_sources([table, path_b])
    with pytest.raises(InputError, match="must map names to labels"):
        find_sources(table, parts=["knee"])


def test_file_and_label_prefixes_without_shapes_are_covariates(create_files):
    create_files("a.ply", "b.ply")
    (source,) = find_sources(create_files("t.csv", text="file,file_size,label_by\na.ply,3,me\n"))
    assert source.covariates == {"file_size": "3", "label_by": "me"}
    with pytest.raises(InputError, match="name every part"):
        find_sources(create_files("t.csv", text="file,file_knee\na.ply,b.ply\n"))


def test_subjects_that_share_a_file_are_named_by_label(create_files):
    create_files("a.mgz")
    assert list_ids(create_files("t.csv", text="file,label\na.mgz,17\na.mgz,53\n")) == [
        "a_17",
        "a_53",
    ]


def test_all_problems_are_reported_together(tmp_path, create_files):
    create_files("a.ply", "b.ply", "c.ply", "d.ply", "e.doc")
    rows = (
        "a,a.ply,L\nA,b.ply,R\nc,c.ply,up\n../d,d.ply,\ne,e.doc,\nf,missing.ply,\ng,,\nh,./a.ply,\n"
    )
    with pytest.raises(InputError) as error:
        find_sources([*create_files("t.csv", text="id,file,side\n" + rows), tmp_path / "absent"])
    for message in (
        "8 problems",
        "row 3: the id 'A' is a duplicate",
        "row 4: the side is 'up'",
        "row 5: the id '../d'",
        "e.doc: is not in a known format",
        "missing.ply: no such file",
        "row 8: `file` is blank",
        "row 9: is a duplicate",
        "absent: no such file or directory",
    ):
        assert message in str(error.value)


@pytest.mark.parametrize(
    ("tables", "text", "message"),
    [
        (["t.csv"], "file,side\na.ply,L\n", "does not list b.ply"),
        (["t.csv"], "id,side\na,L\nb,R\n", "`side` column but no `file`"),
        (["t.csv", "u.csv"], "file\na.ply\nb.ply\n", "several subject tables"),
        (["a.stl"], "solid", "the id 'a' is a duplicate"),
    ],
)
def test_ambiguous_directories_are_rejected(tmp_path, create_files, tables, text, message):
    create_files("a.ply", "b.ply")
    create_files(*tables, text=text)
    with pytest.raises(InputError, match=message):
        find_sources(tmp_path)


def test_empty_inputs_are_rejected(tmp_path):
    for inputs in tmp_path, []:
        with pytest.raises(InputError, match="no shape"):
            find_sources(inputs)


@pytest.mark.parametrize(
    ("inputs", "face_counts"),
    [
        (VERTICES, [0]),
        (VERTICES.tolist(), [0]),
        (np.stack([VERTICES] * 3), [0, 0, 0]),
        ((VERTICES, VERTICES), [0, 0]),
        ((VERTICES, FACES), [2]),
        ([(VERTICES, FACES), (VERTICES.tolist(), FACES.tolist())], [2, 2]),
        ([Surface(VERTICES, FACES), SimpleNamespace(vertices=VERTICES, faces=FACES)], [2, 2]),
    ],
)
def test_python_objects_are_converted_to_shapes(inputs, face_counts):
    shapes = [source.parts[DEFAULT_PART_NAME].shape for source in find_sources(inputs)]
    assert [len(shape.faces) for shape in shapes] == face_counts
    assert_array_equal(shapes[-1].vertices, VERTICES)


def test_mapping_keys_become_ids(create_files):
    volume = Volume(np.ones((2, 2, 2), bool), np.eye(4))
    assert list_ids({"x": create_files("a.ply")[0], 7: volume, "z": VERTICES}) == ["x", "7", "z"]


def test_pyvista_meshes_keep_their_scalars():
    mesh = pytest.importorskip("pyvista").PolyData(VERTICES, [4, 0, 1, 3, 2])
    mesh["depth"] = np.arange(4)
    surface = find_sources(mesh)[0].parts[DEFAULT_PART_NAME].shape
    assert len(surface.faces) == 2
    assert_array_equal(surface.fields["depth"], np.arange(4))


def test_invalid_objects_are_reported_together():
    with pytest.raises(
        InputError, match=r"(?s)shape 0: .*NaN.*1: .*index.*2: .*\(4, 4\).*3: .*int"
    ):
        find_sources([VERTICES * np.nan, (VERTICES, FACES + 9), np.eye(4), 5])


def test_ids_labels_and_covariates_become_text():
    covariates = {"age": 50, "sex": None, "mass": np.nan}
    (source,) = find_sources([Source(7, PartSource(VERTICES, 17), covariates=covariates)])
    assert source.covariates == {"age": "50", "sex": "", "mass": ""}
    assert (source.id, source.parts[DEFAULT_PART_NAME].label) == ("7", "17")


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (PartSource(VERTICES, region={"planes": []}), "region must be a file or a Region"),
        (Source("a", VERTICES, landmarks=VERTICES), "landmarks must be a file, or a mapping"),
        (Source("a", VERTICES, landmarks={"tip": [1, 2]}), "'tip' must be three numbers"),
        (Source("a", VERTICES, side="left"), "expected L or R"),
        (Source("a", VERTICES, covariates=[1]), "must be mappings"),
        (Source("a", VERTICES, pose=np.eye(3)), "pose must be"),
        (Source("a", VERTICES, pose=np.zeros((4, 4))), "pose must be finite and invertible"),
        ({}, "has no parts"),
    ],
)
def test_invalid_source_fields_are_rejected(subject, message):
    with pytest.raises(InputError, match=f"shape 0: .*{message}"):
        find_sources([subject])
