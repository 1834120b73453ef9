import json
import shutil
import zipfile

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from forno.attributes import Attribute
from forno.cli.prepare import prepare as command
from forno.data import sources
from forno.data.dataset import open_dataset, write_metadata
from forno.data.prepare import prepare
from forno.data.splitting import assign_split
from forno.editing.api import OUTPUT_NAMES
from forno.errors import FornoError
from forno.labelling.relabel import relabel
from forno.render.output import find_missing_images
from forno.storage.run_directory import RunDirectory


def write_image(path, seed=0, size=(32, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    colors = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    kind = "JPEG" if path.suffix.lower() == ".jpg" else "PNG"
    Image.fromarray(colors).resize(size, Image.Resampling.BILINEAR).save(path, kind, quality=95)


def read_splits(directory):
    """Map each image's source to its split."""
    rows = (directory / "metadata.csv").read_text().splitlines()[1:]
    return dict(row.split(",")[-2:] for row in rows)


@pytest.fixture
def source(tmp_path):
    for seed, name in enumerate("abc"):
        write_image(tmp_path / "photos" / f"{name}.png", seed)
    return tmp_path / "photos"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_the_command_keeps_labels_with_their_images_and_reports_the_rest(
    source, output_directory, tmp_path
):
    (source / "a.png").write_bytes((source / "a.png").read_bytes()[:200])
    write_image(source / "more" / "ピザ, (2)", 7)
    for name in ("empty.jpg", "._b.png", ".DS_Store", "Thumbs.db", "movie.mov", "shot.NEF"):
        (source / name).touch()
    (tmp_path / "t.csv").write_text("file,lid,angle\na,1,1\nc,0,200\nb,1,-3\n")
    app = typer.Typer()
    app.command()(command)
    options = ["--labels", str(tmp_path / "t.csv"), "--out", str(output_directory)]
    result = CliRunner().invoke(app, [str(source), *options], catch_exceptions=False)

    data = open_dataset(output_directory)
    assert data.attributes == (Attribute("lid"), Attribute("angle", "number", -3, 200))
    np.testing.assert_array_equal(data.labels, [[1, -3], [0, 200], [np.nan, np.nan]])
    np.testing.assert_array_equal(data.pixels()[1], read_pixels(source / "c.png"))
    assert not data.held_out.any()
    for text in ("Skipped a.png", "Skipped empty.jpg", "camera raw", "Not images: movie.mov."):
        assert text in result.output
    assert "unknown: more/ピザ, (2)" in result.output
    assert "1 yes, 1 no, 1 unknown" in result.output
    assert "._b" not in result.output


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.mark.parametrize(
    ("shape", "fit", "size"),
    [
        ((8, 8), "crop", 32),
        ((64, 200), "crop", 64),
        ((64, 200), "pad", 128),
        ((300, 300), "crop", 128),
    ],
)
def test_the_default_size_is_what_most_images_support(tmp_path, output_directory, shape, fit, size):
    for seed, image_size in enumerate([shape, shape, (40, 40)]):
        write_image(tmp_path / "photos" / f"{seed}.jpg", seed, image_size)
    assert prepare(tmp_path / "photos", output_directory, fit=fit).dataset.size == size


def test_a_zip_file_with_its_labels_is_read_in_path(source, output_directory, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../a.png", (source / "a.png").read_bytes())
        archive.write(source / "b.png", "00000/b.png")
        archive.writestr("__MACOSX/._b.png", "")
        archive.writestr("dataset.json", json.dumps({"labels": [["00000/b.png", 3]]}))
    summary = prepare(tmp_path / "set.zip", output_directory)
    assert summary.dataset.attributes == (Attribute("class_3"),)
    assert (summary.unlabelled, summary.skipped) == (["../a.png"], {})
    assert {path.name for path in tmp_path.iterdir()} == {"photos", "set.zip", "out"}


def test_directories_links_and_zip_files_within(source, output_directory, tmp_path):
    root = tmp_path / "root"
    write_image(root / "jugs" / "x.jpg", 9)
    shutil.make_archive(root / "pots", "zip", source)
    (root / "broken.zip").write_bytes(b"PK")
    (root / "jugs" / "loop").symlink_to(root)
    summary = prepare(root, output_directory)
    assert [attribute.name for attribute in summary.dataset.attributes] == ["jugs", "pots"]
    assert summary.dataset.labels.sum(axis=0).tolist() == [1, 3]
    assert list(summary.skipped) == ["broken.zip"]
    assert not prepare(root, output_directory, attributes=[], overwrite=True).dataset.attributes


def test_the_split_follows_content_and_keeps_duplicates_together(tmp_path, output_directory):
    directory = tmp_path / "photos"
    for seed in range(100):
        write_image(directory / f"{seed}.png", seed)
    assert 3 <= prepare(directory, output_directory).dataset.held_out.sum() <= 20
    before = read_splits(output_directory)
    for seed in range(12):
        write_image(directory / f"0 copy of {seed}.jpg", seed, (80, 80))
    summary = prepare(directory, output_directory, overwrite=True)
    assert all(
        read_splits(output_directory)[f"{seed}.png"] == before[f"{seed}.png"]
        for seed in range(12, 100)
    )
    duplicates = [[f"0 copy of {seed}.jpg", f"{seed}.png"] for seed in range(12)]
    assert sorted(summary.duplicates) == sorted(duplicates)
    prepare(directory, output_directory, holdout=0.5, overwrite=True)
    assert all(
        read_splits(output_directory)[copy] == read_splits(output_directory)[original]
        for copy, original in duplicates
    )


def test_a_given_split_is_kept_unless_it_separates_duplicates(source, output_directory):
    (source / "labels.csv").write_text("file,lid,split\na,1,train\nb,0,val\nc,1,train\n")
    assert prepare(source, output_directory).dataset.held_out.tolist() == [False, True, False]
    assert not assign_split(np.zeros(2), 0, [[0, 1]], {0: True, 1: False}).any()


def test_a_dataset_can_be_prepared_again_at_another_size(source, output_directory, tmp_path):
    (source / "labels.csv").write_text("file,lid,price\na,1,0.1\nb,0,\n")
    first = prepare(source, output_directory, size=64).dataset
    second = prepare(output_directory, tmp_path / "small", size=32).dataset
    assert second.attributes == first.attributes
    np.testing.assert_array_equal(second.labels, first.labels)


def test_only_a_dataset_is_replaced_and_only_when_asked(source, output_directory):
    prepare(source, output_directory)
    (output_directory / "images" / "mine.txt").write_text("keep")
    (source / "c.png").unlink()
    with pytest.raises(FornoError, match="--overwrite"):
        prepare(source, output_directory)
    prepare(source, output_directory, overwrite=True)
    remaining = sorted(path.name for path in (output_directory / "images").iterdir())
    assert remaining == ["000000.png", "000001.png", "mine.txt"]
    for path in (source, source.parent, output_directory / "images", source / "a.png"):
        with pytest.raises(FornoError, match="Choose a"):
            prepare(source, path, overwrite=True)


def test_a_dataset_among_the_images_is_not_read_as_images(source):
    for name in ("one", "one", "two"):
        assert len(prepare(source, source / name, overwrite=True).dataset.files) == 3


def test_an_interruption_leaves_things_as_they_were(source, output_directory):
    def interrupt(task, done):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare(source, output_directory, progress=interrupt)
    assert not output_directory.exists()
    before = prepare(source, output_directory).dataset.compute_fingerprint()
    with pytest.raises(KeyboardInterrupt):
        prepare(source, output_directory, size=64, overwrite=True, progress=interrupt)
    assert open_dataset(output_directory).compute_fingerprint() == before
    assert {path.name for path in output_directory.iterdir()} == {
        "images",
        "metadata.csv",
        "forno.json",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 100}, "32, 64"),
        ({"fit": "stretch"}, "crop, pad, squash"),
        ({"holdout": 10}, "below 1"),
        ({"labels": "missing.csv"}, "no table at"),
        ({"attributes": ["lid"]}, "no attributes"),
    ],
)
def test_invalid_options_are_rejected(source, output_directory, options, message):
    with pytest.raises(FornoError, match=message):
        prepare(source, output_directory, **options)
    assert not output_directory.exists()


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_FILE_BYTES", "MAX_ARCHIVE_BYTES"])
def test_limits_are_rejected(source, output_directory, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sources, limit, 2)
    with pytest.raises(FornoError, match="limit"):
        prepare(shutil.make_archive(tmp_path / "set", "zip", source), output_directory)


@pytest.mark.parametrize("name", ["{:05d}.jpg", "images/{:06d}.png"])
def test_a_datasets_table_labels_another_size_of_its_images(tmp_path, output_directory, name):
    """The dataset is numbered from 0 and these inputs from 1, so file_name would mislead."""
    lines = ["file,number,split"]
    for number in range(1, 6):
        write_image(tmp_path / "photos" / name.format(number), number)
        lines.append(f"{name.format(number)},{number},{'test' if number == 3 else 'train'}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    prepare(tmp_path / "photos", output_directory, labels=tmp_path / "t.csv")
    (tmp_path / "photos" / name.format(5)).unlink()
    large = prepare(
        tmp_path / "photos", tmp_path / "large", labels=output_directory / "metadata.csv", size=64
    )
    assert large.dataset.labels.ravel().tolist() == [1, 2, 3, 4]
    assert large.dataset.held_out.tolist() == [False, False, True, False]
    write_image(tmp_path / "others" / "1" / "1.jpg")
    with pytest.raises(FornoError, match="none of the images"):
        (tmp_path / "t.csv").write_text("file_name,lid,source\nimages/000001.png,1,a.jpg\n")
        prepare(tmp_path / "others", tmp_path / "wrong", labels=tmp_path / "t.csv")


def test_a_render_does_not_resume_in_the_dataset_that_replaced_it(source, output_directory):
    find_missing_images(output_directory, {"seed": 0}, 3)
    write_image(output_directory / "images" / "000000.png")
    write_metadata(output_directory, ["images/000000.png"], [], np.zeros((1, 0)))
    prepare(source, output_directory, overwrite=True)
    with pytest.raises(FornoError, match="not from a render"):
        find_missing_images(output_directory, {"seed": 0}, 3)


@pytest.mark.parametrize("zipped", [False, True])
def test_runs_and_edits_among_the_images_are_not_read_as_images(source, output_directory, zipped):
    run = RunDirectory(source / "run")
    run.write_samples(600, Image.new("RGB", (32, 32)))
    run.append_log({"step": 1})
    for name in OUTPUT_NAMES:
        write_image(source / "edited" / f"{name}.png")
    write_image(source / "mine" / "samples" / "original.png", 9)
    summary = prepare(
        shutil.make_archive(source, "zip", source) if zipped else source, output_directory
    )
    assert (len(summary.dataset.files), sorted(summary.skipped)) == (4, ["edited/", "run/"])


@pytest.mark.parametrize("base_directory", [".", "first"])
def test_a_zipped_dataset_is_read_with_or_without_its_directory(
    source, output_directory, tmp_path, base_directory
):
    first = prepare(source, tmp_path / "first").dataset.directory
    archive = shutil.make_archive(
        first, "zip", first if base_directory == "." else tmp_path, base_directory
    )
    assert len(prepare(archive, output_directory).dataset.files) == 3


@pytest.mark.parametrize("cause", ["needs a password", "cannot be unpacked"])
def test_an_unreadable_table_in_a_zip_file_is_named(source, output_directory, tmp_path, cause):
    path = tmp_path / "set.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(source / "a.png", "a.png")
        archive.writestr("labels.csv", "file,lid\na,1\n")
        archive.getinfo("labels.csv").flag_bits |= "password" in cause
    path.write_bytes(path.read_bytes().replace(b"lid\na,1", b"lid\na,0"))
    with pytest.raises(FornoError, match=rf"labels\.csv cannot be read: it {cause}"):
        prepare(path, output_directory)


def test_a_string_is_a_list_of_names_as_in_the_command(source, output_directory, tmp_path):
    (source / "labels.csv").write_text("file,lid,red,tall\na,1,0,1\n")
    assert len(prepare(source, output_directory, attributes="lid, red").dataset.attributes) == 2
    assert relabel(output_directory, tmp_path / "new.csv", drop="lid").dropped == ("lid",)
