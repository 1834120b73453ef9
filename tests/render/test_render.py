"""`forno render` from the outside: its output directory, resuming, and errors."""

import csv
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import typer
from typer.testing import CliRunner

from forno.cli.render import render as command
from forno.errors import FornoError
from forno.render import render

pytest.importorskip("mitsuba")

TOPPINGS = "pepperoni bacon mushrooms onions peppers black_olives tomatoes fresh_basil arugula corn"


def read_files(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    return render(tmp_path_factory.mktemp("whole"), count=40, size=12, workers=1)


@pytest.fixture
def copy(rendered, tmp_path):
    return shutil.copytree(rendered.directory, tmp_path / "copy")


def test_a_render_is_a_dataset_split_by_model(rendered):
    rows = list(csv.DictReader((rendered.directory / "metadata.csv").read_text().splitlines()))
    assert list(rows[0]) == ["file_name", *TOPPINGS.split(), "angle", "scale", "dx", "dy", "split"]
    assert [a.kind for a in rendered.attributes] == ["flag"] * 10 + ["number"] * 4
    assert rendered.labels[:, :10].sum(1).max() <= 4
    assert len(np.unique(rendered.pixels(), axis=0)) == 40 and rendered.size == 12
    shows = json.loads((rendered.directory / "models.json").read_text())["shows"]
    train, test = (
        {shows[r["file_name"]] for r in rows if r["split"] == s} for s in ("train", "test")
    )
    assert (len(train), len(test), train & test) == (9, 1, set())


@pytest.mark.slow
def test_interrupting_extending_and_more_workers_change_nothing(rendered, tmp_path):
    def interrupt(task, done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        render(tmp_path, count=20, size=12, workers=1, progress=interrupt)
    assert not (tmp_path / "metadata.csv").exists()
    first = tmp_path / "images/000000.png"
    written = first.stat().st_mtime_ns
    (tmp_path / "images/.0123456789ab.partial.png").write_bytes(b"cut short")
    (tmp_path / "images/000019.png").write_bytes(b"")
    fractions = []
    render(tmp_path, count=40, size=12, workers=2, progress=lambda _, done: fractions.append(done))
    assert read_files(tmp_path) == read_files(rendered.directory)
    assert first.stat().st_mtime_ns == written
    assert fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 16}, "size was 12, not 16"),
        ({"seed": 1}, "seed was 0, not 1"),
        ({"count": 5}, "40"),
    ],
)
def test_other_settings_are_rejected(copy, change, message):
    before = read_files(copy)
    with pytest.raises(FornoError, match=message):
        render(copy, **{"count": 40, "size": 12, **change})
    assert read_files(copy) == before


@pytest.mark.parametrize(("text", "message"), [("[1", "corrupt"), ('{"version": 9}', "version 9")])
def test_unknown_settings_are_rejected(copy, text, message):
    (copy / "render.json").write_text(text)
    with pytest.raises(FornoError, match=message):
        render(copy, count=40, size=12)


@pytest.mark.parametrize("name", ["metadata.csv", "images/000000.png", "notes.txt"])
def test_a_users_files_are_not_modified(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FornoError, match="not from a render"):
        render(tmp_path, count=1)
    assert list(read_files(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize("options", [{"count": 0}, {"size": 1}, {"seed": -1}, {"workers": 0}])
def test_invalid_numbers_are_rejected(tmp_path, options):
    with pytest.raises(FornoError, match=next(iter(options))):
        render(tmp_path, **options)
    assert not read_files(tmp_path)


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mitsuba", None)
    with pytest.raises(FornoError, match=r"pip install '\.\[render\]'"):
        render(tmp_path)


@pytest.mark.slow
def test_a_worker_that_crashes_is_reported(tmp_path, monkeypatch):
    (tmp_path / "mitsuba.py").write_text("raise ImportError('a broken wheel')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(FornoError, match="a broken wheel"):
        render(tmp_path / "out", count=1)


@pytest.mark.slow
def test_a_plain_script_needs_no_main_guard_and_no_torch(rendered, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\nfrom forno.render import render\n"
        "render('out', count=2, size=12, seed=1, workers=2)\n"
        "print({'torch', 'mitsuba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path).strip() == b"set()"
    name = "images/000000.png"
    assert (tmp_path / "out" / name).read_bytes() != (rendered.directory / name).read_bytes()


@pytest.mark.slow
def test_workers_ignore_the_working_directory_and_exit_with_a_killed_parent(tmp_path):
    (tmp_path / "random.py").write_text("raise ImportError('imported from the working directory')")
    program = (
        "import psutil; from forno.render import render\n"
        "def kill(*_): me = psutil.Process(); print(me.children()[0].pid, flush=True); me.kill()\n"
        "render('out', count=5000, size=12, workers=1, progress=kill)"
    )
    result = subprocess.run([sys.executable, "-Pc", program], cwd=tmp_path, stdout=subprocess.PIPE)
    with suppress(psutil.NoSuchProcess):
        worker, deadline = psutil.Process(int(result.stdout)), time.monotonic() + 20
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_the_command(copy):
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, ["--out", str(copy), "--count", "41", "--size", "12"])
    assert result.exit_code == 0 and "41 images, 4 of them" in result.output
