"""Output directories: locking, cleanup after signals, and files that belong to the user."""

import signal
from functools import partial

import pytest
from helpers.models import run_cli

import forno.cli
from forno import FornoError
from forno.render import render
from forno.storage.atomic import atomic_write, lock_output_directory, make_partial_path


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_lock_is_exclusive_and_removes_only_empty_directories_it_created(tmp_path):
    directory = tmp_path / "a" / "b"
    with lock_output_directory(directory):
        for _ in range(2):  # a rejected attempt must not release the lock
            with (
                pytest.raises(FornoError, match="Another process"),
                lock_output_directory(directory),
            ):
                pass
    assert list_names(tmp_path) == []
    with lock_output_directory(directory):
        (directory / "result").touch()
    assert list_names(directory) == ["result"]


def test_lock_removes_stale_partial_paths_and_no_user_files(tmp_path):
    user_names = [".lock", ".notes.partial.txt"]
    for name in user_names:
        (tmp_path / name).write_text("user data")
    make_partial_path(tmp_path, ".png").touch()
    (make_partial_path(tmp_path) / "images").mkdir(parents=True)
    with lock_output_directory(tmp_path):
        pass
    assert list_names(tmp_path) == user_names
    assert (tmp_path / ".lock").read_text() == "user data"


def test_sigterm_runs_cleanup(tmp_path, monkeypatch):
    def write_until_terminated(prog_name):
        with lock_output_directory(tmp_path / "out"), atomic_write(tmp_path / "out/a.png") as path:
            path.touch()
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(forno.cli, "app", write_until_terminated)
    previous_handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        forno.cli.main()
    assert signal.getsignal(signal.SIGTERM) == previous_handler
    assert list_names(tmp_path) == []


@pytest.mark.parametrize(
    "command", ["generate", "render --count 1", "edit photo.png", "evaluate dataset"]
)
def test_commands_reject_a_locked_output_directory(tmp_path, command):
    with lock_output_directory(tmp_path):
        assert "Another process is writing" in run_cli(*command.split(), "--out", tmp_path)
    assert list_names(tmp_path) == []


@pytest.mark.slow
def test_render_keeps_an_edited_metadata_table(tmp_path):
    pytest.importorskip("mitsuba")
    render_images = partial(render, tmp_path, size=8, workers=1)
    render_images(count=1)
    assert len(render_images(count=2).files) == 2
    metadata = tmp_path / "metadata.csv"
    edited = metadata.read_text().replace(",train\n", ",test\n", 1)
    metadata.write_text(edited)
    assert render_images(count=2).held_out.tolist() == [True, False]
    with pytest.raises(FornoError, match="was edited"):
        render_images(count=3)
    assert metadata.read_text() == edited
    assert len(list_names(tmp_path / "images")) == 2


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
