import csv
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import typer
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale
from typer.testing import CliRunner

from forno.attributes import Attribute
from forno.cli.label import audit as audit_command
from forno.cli.label import relabel as relabel_command
from forno.data.dataset import open_dataset, write_metadata
from forno.data.prepare import prepare
from forno.errors import FornoError
from forno.labelling import cross_validation
from forno.labelling.audit import audit
from forno.labelling.corrections import Corrections
from forno.labelling.relabel import relabel

BINARY = [Attribute("flag")]


def run_command(*arguments):
    app = typer.Typer()
    for command in (audit_command, relabel_command):
        app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def data(tmp_path):
    """Inputs 1 to 3 become images 0 to 2, so a mix-up of the two names shifts the labels."""
    (tmp_path / "photos").mkdir()
    for number in (1, 2, 3):
        Image.new("RGB", (32, 32), (80 * number, 0, 0)).save(tmp_path / "photos" / f"{number}.png")
    (tmp_path / "t.csv").write_text(
        "file,lid,=rare,price,split\n1,1,0,9.5,train\n2,0,1,12,test\n3,1,0,8,train\n"
    )
    return prepare(tmp_path / "photos", tmp_path / "data", labels=tmp_path / "t.csv").dataset


@pytest.mark.slow
def test_an_audit_marked_up_in_a_spreadsheet_restores_flipped_labels(tmp_path, backbones):
    rng, truth = np.random.default_rng(0), np.arange(40) % 2
    for index, red in enumerate(truth):
        pixels = rng.integers(0, 60, (4, 4, 3)) + ((190, 0, 0) if red else (0, 0, 190))
        Image.fromarray(pixels.astype(np.uint8)).resize((32, 32)).save(tmp_path / f"{index}.png")
    noisy = truth.astype(float)
    noisy[[4, 7, 9]] = 1, 0, np.nan
    write_metadata(tmp_path, [f"{index}.png" for index in range(40)], BINARY, noisy)
    table = tmp_path / "audit.csv"
    assert "2 of 39" in run_command("audit", tmp_path, "--out", table, "--backbones", backbones)

    ranking = read_rows(table)
    assert len(ranking) == 39
    assert {row["file_name"] for row in ranking[:2]} == {"4.png", "7.png"}
    for row in ranking[:2]:
        row["correction"] = "No" if row["label"] == "1" else "TRUE"
    lines = [ranking[0], *(row.values() for row in ranking)]
    table.write_text("\r\n".join(";".join(line) for line in lines), encoding="utf-16")
    assert "changed: 2" in run_command(
        "relabel", tmp_path, "--corrections", table, "--out", tmp_path / "n"
    )
    expected = [str(value) if index != 9 else "" for index, value in enumerate(truth)]
    assert [row["flag"] for row in read_rows(tmp_path / "n")] == expected
    with pytest.raises(FornoError, match="exists"):
        audit(tmp_path, table)


def test_too_few_labels_are_rejected(data):
    with pytest.raises(FornoError, match="at least 10"):
        audit(data)


def test_scores_are_those_of_ridge_regression_on_the_other_folds():
    rng = np.random.default_rng(0)
    x, y, folds = scale(rng.normal(size=(50, 6))), rng.normal(size=(50, 1)), np.arange(50) % 5
    scores = cross_validation._predict_ridge(x, y, folds, lambda *_: None)
    reference = Ridge(6 * cross_validation._PENALTIES[1], fit_intercept=False)
    reference.fit(x[folds != 2], scale(y[folds != 2, 0]))
    np.testing.assert_allclose(scores[1, folds == 2, 0], reference.predict(x[folds == 2]), 1e-4)


def test_duplicates_cannot_leak_across_folds():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100, 300)).repeat(2, axis=0)
    labels = rng.integers(0, 2, (100, 1)).repeat(2, axis=0).astype(float)  # pure noise

    def compute_error(duplicates):
        folds = cross_validation.assign_folds(200, duplicates, 0)
        return abs(
            labels - cross_validation.cross_validate(features, labels, BINARY, folds)[0]
        ).mean()

    assert compute_error([]) < 0.35
    assert compute_error([[index, index + 1] for index in range(0, 200, 2)]) > 0.45


def test_numbers_and_columns_with_nothing_to_learn():
    features = np.random.default_rng(0).normal(size=(200, 4))
    labels = np.stack([100 + 10 * features[:, 0], np.ones(200), np.full(200, np.nan)], axis=1)
    labels[:3, 0] = 1000, np.nan, 200 - labels[2, 0]
    attributes = [Attribute("price", "number", 0, 1000), *BINARY, *BINARY]
    predicted, doubt = cross_validation.cross_validate(
        features, labels, attributes, np.arange(200) % 5
    )
    assert predicted[1, 0] == pytest.approx(100 + 10 * features[1, 0], abs=3)
    assert np.argsort(-doubt[:, 0])[:2].tolist() == [0, 2]
    np.testing.assert_array_equal(np.isnan(doubt), np.isnan(labels))
    assert not doubt[:, 1].any()


def test_corrections_reach_the_original_images_with_the_split(data, tmp_path):
    before = data.compute_fingerprint()
    for row, name, value in [(0, "lid", 1), (0, "Lid", 0), (1, "price", math.nan), (2, "price", 7)]:
        Corrections(data).record(data.files[row], name, value)
    (tmp_path / "marks.csv").write_text("source;attribute;correction\n3;Price;7,5\n9;lid;1\n")
    result = relabel(data, tmp_path / "new.csv", corrections=tmp_path / "marks.csv", drop=["=rare"])
    assert (result.changed, result.dropped) == (3, ("=rare",))
    assert "'9', 'lid' (line 3)" in str(result)
    assert open_dataset(data.directory).compute_fingerprint() == before
    for name in ("photos", "data"):
        new = prepare(tmp_path / name, tmp_path / f"from-{name}", labels=result.path).dataset
        np.testing.assert_array_equal(new.labels, [[0, 9.5], [0, np.nan], [1, 7.5]])
        assert new.held_out.tolist() == [False, True, False]


def test_rarity_is_judged_after_corrections(data, tmp_path):
    assert relabel(data, tmp_path / "a.csv", min_count=2).dropped == ("=rare",)
    Corrections(data).record(data.files[0], "=rare", 1)
    assert relabel(data, tmp_path / "b.csv", min_count=2).dropped == ()
    assert read_rows(Corrections(data).path)[0]["attribute"] == "'=rare"


def test_a_change_that_keeps_the_files_length_and_time_is_seen(tmp_path):
    write_metadata(tmp_path, ["0.png"], BINARY, np.zeros(1))
    reader, other = (Corrections(open_dataset(tmp_path)) for _ in range(2))
    for value in (1, 0, 1):
        other.record("0.png", "flag", value)
        os.utime(other.path, (0, 0))
        assert reader.read() == {("0.png", "flag"): value}


@pytest.mark.slow
def test_threads_and_processes_lose_no_correction(tmp_path):
    files = [f"{index}.png" for index in range(40)]
    write_metadata(tmp_path, files, BINARY, np.zeros(40))
    program = (
        "import sys, forno; from forno.labelling.corrections import Corrections\n"
        "book = Corrections(forno.open_dataset(sys.argv[1])); book.record('0.png', 'flag', 1)\n"
        "print(flush=True)\nfor i in range(20): book.record(f'{i}.png', 'flag', 1)"
    )
    corrections = Corrections(open_dataset(tmp_path))
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stdout=-1) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda file: corrections.record(file, "flag", 1), files[20:]))
    assert corrections.read() == {(file, "flag"): 1 for file in files}


def test_preparing_again_backs_up_corrections_and_they_follow_their_image(data, tmp_path):
    Corrections(data).record(data.files[1], "lid", 1)
    (tmp_path / "photos" / "1.png").unlink()
    summary = prepare(
        tmp_path / "photos", data.directory, labels=tmp_path / "t.csv", overwrite=True
    )
    backup = data.directory / "corrections-1.csv"
    assert str(backup) in str(summary)
    assert Corrections(summary.dataset).read() == {}
    relabel(summary.dataset, tmp_path / "new.csv", corrections=backup)
    assert (read_rows(tmp_path / "new.csv")[0]["source"], summary.dataset.labels[0, 0]) == (
        "2.png",
        0,
    )
    assert read_rows(tmp_path / "new.csv")[0]["lid"] == "1"
    Corrections(data).record(data.files[2], "lid", 0)  # by a program that still has the old one
    assert Corrections(summary.dataset).read() == {(summary.dataset.files[1], "lid"): 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,attribute,correction\n1.png,lid,x\n", "line 2.*could mean"),
        ("source,attribute,correction\n1.png,lid,maybe\n", "line 2.*not a number"),
        ("source,attribute,correction\n1.png,lid,2\n", "line 2.*not 2"),
        ("source,attribute,correction\n1.png,lid,1\n1,lid,0\n", "lines 2 and 3 disagree"),
        ("source,attribute,correction\nz.png,lid,1\n", "corrects none"),
        ("source,attribute,correction,version\n1.png,lid,1,2\n", "version 2"),
        ("file_name,lid\n1.png,1\n", "not a table of corrections"),
    ],
)
def test_errors_in_corrections_are_named(data, tmp_path, text, message):
    (tmp_path / "marks.csv").write_text(text)
    with pytest.raises(FornoError, match=message):
        relabel(data, tmp_path / "new.csv", corrections=tmp_path / "marks.csv")
    assert not (tmp_path / "new.csv").exists()


def test_invalid_records_and_paths_are_rejected(data):
    file = data.files[0]
    for arguments in [
        ("z", "lid", 1),
        (file, "lids", 1),
        (file, "lid", 0.5),
        (file, "price", math.inf),
    ]:
        with pytest.raises(FornoError):
            Corrections(data).record(*arguments)
    assert not Corrections(data).path.exists()
    for name in ("metadata.csv", "corrections.csv", "forno.json", "images"):
        with pytest.raises(FornoError):
            relabel(data, data.directory / name, overwrite=True)
