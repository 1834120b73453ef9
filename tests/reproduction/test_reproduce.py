"""The papers' tables at a minimal budget, with thumbnails as features."""

import json
import os
import shutil
import signal
import time
from unittest.mock import Mock

import filelock
import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import models
from helpers.datasets import write_discs
from helpers.features import THUMBNAIL_EXTRACTOR
from helpers.recipes import copy_backbones_with_bert, reduced_monitoring, spy  # noqa: F401
from PIL import Image

import forno
from forno import FornoError
from forno.labelling.corrections import Corrections
from forno.reproduction import api, runs
from forno.reproduction.published import DEFAULT_PRESETS
from forno.reproduction.study import StudyConfig
from forno.reproduction.tables import TABLES
from forno.storage.weights import BUNDLED_DIRECTORY, load_weights, save_weights
from forno.training.presets import PRESETS

OPTIONS = {
    "kimg": 0.008,
    "width": 8,
    "batch": 4,
    "count": 16,
    "view_count": 0,
    "features": THUMBNAIL_EXTRACTOR,
}
SUBSET = {"rows": ["mpg2021-no-ar", "mpg2020", "stackgan2"], "seeds": [0, 1]}


@pytest.fixture(scope="module")
def reproduce(tmp_path_factory, backbones):
    data = write_discs(tmp_path_factory.mktemp("rerun") / "discs", 36)
    backbones = copy_backbones_with_bert(backbones, data.parent / "weights")
    defaults = OPTIONS | {
        "backbones": backbones,
        "view_model": BUNDLED_DIRECTORY / "pizza-views.safetensors",
    }
    return lambda out, **options: forno.reproduce(data, out, **defaults | options)


@pytest.fixture(scope="module")
def study(reproduce, tmp_path_factory):
    out = tmp_path_factory.mktemp("tables")
    return out, reproduce(out, **SUBSET)


def read_scores(out, name):
    return json.loads((out / "rows" / name / "scores.json").read_text())


def test_every_paper_preset_is_a_row_and_keeps_its_settings_at_full_size():
    assert {name for name in PRESETS if PRESETS[name].recipe != "fast"} < set(DEFAULT_PRESETS)
    assert PRESETS.keys() < {name for names, _, _ in TABLES.values() for name in names}
    config = StudyConfig("", 1, 256, 20, None, 512, None, "resnet50.a1_in1k", None, "", 1)
    assert all(
        config.make_preset(name) == PRESETS[name] for name in DEFAULT_PRESETS if name != "fast"
    )


@pytest.mark.slow
def test_the_tables_hold_each_rows_scores_beside_the_published_ones(study):
    out, results = study
    assert json.loads((out / "tables.json").read_text()) == {"version": 1, **results}
    tables, run = results["tables"], read_scores(out, "stackgan2.0")
    judges = run["control"]["judges"]
    assert tables["2020"]["stackgan2"]["ours"] == {
        "frechet": run["realism"]["generated"]["frechet"],
        "frechet_all": run["realism"]["all"]["frechet"],
        "map": judges["training_classifier"]["generated"]["map"],
        "judge_map": judges["judge"]["generated"]["map"],
        "medr": run["medr"]["generated"],
    }
    assert tables["2021"]["stackgan2"]["published"] == {"frechet": 63.51, "map": 0.3219}
    assert tables["2021"]["photos"]["ours"]["judge_map"] == 1
    assert tables["2021"]["attngan"]["ours"] == {}

    seeds = [read_scores(out, f"mpg2021-no-ar.{seed}") for seed in (0, 1)]
    errors = seeds[0]["control"]["judges"]["training_regressor"]["generated"]["numbers"]
    assert tables["2021 views"]["mpg2021-no-ar"]["ours"]["mae_dx"] == 224 * errors["dx"]["mae"]
    deviation = np.std([seed["realism"]["generated"]["frechet"] for seed in seeds], ddof=1)
    assert results["spread"]["mpg2021-no-ar"]["deviation"]["frechet"] == pytest.approx(deviation)
    assert [cost["kimg"] for cost in results["costs"]] == [0.008] * 4

    markdown = (out / "tables.md").read_text(encoding="utf-8")
    assert "Data, size and budget differ" in markdown
    assert "| attngan | – (74.46) | – | – (0.5729) | – |" in markdown
    displayed = markdown.split("| *Deviation of mpg2021-no-ar* | ")[1].split()[0]
    assert float(displayed.replace(",", "")) == pytest.approx(deviation, rel=0.01, abs=1e-3)


@pytest.mark.slow
def test_the_grid_shows_the_samples_of_each_run(study):
    out, _ = study
    model = forno.load(out / "rows/stackgan2.0")
    tile, size = Image.open(out / "rows/stackgan2.0/tile.png"), model.size
    second = tile.crop((size, 0, 2 * size, size))
    np.testing.assert_array_equal(second, model.generate(["red"], seed=1))
    # It is the last of four runs.
    actual = Image.open(out / "tables.jpg").crop((400, 4, 528, 132)).resize((8, 8))
    np.testing.assert_allclose(actual, tile.resize((8, 8)), atol=6)
    assert "(tables.jpg)" in (out / "tables.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_all_rows_share_one_classifier_and_one_retrieval_model(study):
    out, _ = study
    for row, network, model_key, shared_key in (
        ("mpg2020.0", "classifier", "classifier.head.weight", "head.weight"),
        ("stackgan2.0", "retrieval", "generator.text.word_embeddings", "text.word_embeddings"),
    ):
        actual = safetensors.torch.load_file(out / f"rows/{row}/model.safetensors")[model_key]
        expected = safetensors.torch.load_file(out / f"referees/{network}.safetensors")[shared_key]
        assert torch.equal(actual, expected.to(actual.dtype))
    real_scores = [
        read_scores(out, row.name)["control"]["judges"]["training_classifier"]["photos"]["flags"]
        for row in (out / "rows").iterdir()
    ]
    assert real_scores == real_scores[:1] * 4


@pytest.mark.slow
def test_finished_rows_are_kept_and_only_a_new_protocol_scores_them_again(
    study, reproduce, tmp_path, monkeypatch
):
    out = shutil.copytree(study[0], tmp_path / "copy", copy_function=os.link)
    trained, scored = spy(monkeypatch, runs, "train"), spy(monkeypatch, api, "score_run")
    with filelock.FileLock(out / ".locks/attngan.0"):  # as another process would hold it
        assert reproduce(out, rows=[*SUBSET["rows"], "attngan"], seeds=[0, 1]) == study[1]
    assert (trained, scored) == ([], [])

    results = reproduce(out, rows=["mpg2021-no-ar"], seeds=[0], count=8, view_count=8)
    assert (len(trained), len(scored), len(results["costs"])) == (0, 1, 1)
    fixed = read_scores(out, "mpg2021-no-ar.0")["views"]["full"]["attributes"]
    expected = np.mean([attribute["frechet"] for attribute in fixed.values()])
    measured = results["tables"]["2021 c-FID"]["mpg2021-no-ar"]["ours"]
    assert measured["c_frechet_mean"] == pytest.approx(expected)


@pytest.mark.slow
def test_an_interrupted_run_is_charged_for_its_saved_work(study, reproduce, tmp_path, monkeypatch):
    out = shutil.copytree(study[0], tmp_path / "copy", copy_function=os.link)
    _, tensors = load_weights(out / "referees/classifier.safetensors", "referee")
    save_weights(out / "referees/classifier.safetensors", "referee", {"seconds": 9000}, tensors)
    monotonic, clock_offsets, charged = time.monotonic, [], []
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(clock_offsets))

    def train(*arguments, elapsed_seconds, progress, **options):
        def interrupt(task, fraction):
            progress(task, fraction)
            if "kimg" in task and not clock_offsets:
                clock_offsets.append(5000)
                os.kill(os.getpid(), signal.SIGINT)

        charged.append(elapsed_seconds)
        return forno.train(*arguments, elapsed_seconds=charged[-1], progress=interrupt, **options)

    monkeypatch.setattr(runs, "train", train)
    with pytest.raises(KeyboardInterrupt):
        reproduce(out, rows=["mpg2021"], seeds=[0])
    clock_offsets.append(70_000)  # between the two calls
    reproduce(out, rows=["mpg2021"], seeds=[0])
    assert charged == [9000, pytest.approx(14_000, abs=1000)]
    assert read_scores(out, "mpg2021.0")["cost"]["minutes"] == pytest.approx(14_000 / 60, abs=20)


@pytest.mark.slow
def test_a_run_interrupted_in_pretraining_resumes(study, reproduce, tmp_path):
    out = shutil.copytree(study[0], tmp_path / "copy", copy_function=os.link)

    def interrupt(task, fraction):
        if "DAMSM" in task:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        reproduce(out, rows=["attngan"], seeds=[0], progress=interrupt)
    header, _ = load_weights(out / "rows/attngan.0/checkpoint.safetensors", "checkpoint")
    assert "pretraining" in header
    reproduce(out, rows=["attngan"], seeds=[0], progress=interrupt)  # which is not trained again
    assert read_scores(out, "attngan.0")["cost"]["kimg"] == 0.008


@pytest.mark.slow
def test_a_row_that_fails_does_not_stop_the_others(study, reproduce, tmp_path):
    out = shutil.copytree(study[0], tmp_path / "copy", copy_function=os.link)
    (out / "rows/attngan.0").mkdir()
    (out / "rows/attngan.0/checkpoint.safetensors").write_text("corrupt")
    with pytest.raises(FornoError, match="attngan, seed 0, failed"):
        reproduce(out, rows=["attngan", "fast"], seeds=[0])
    assert json.loads((out / "tables.json").read_text())["tables"]["2020"]["fast"]["ours"]["medr"]


@pytest.mark.slow
def test_all_runs_of_a_study_train_with_the_same_corrections(backbones, tmp_path, monkeypatch):
    dataset = forno.open_dataset(write_discs(tmp_path / "discs", 18))
    monkeypatch.setattr(api, "prepare_shared_networks", lambda *_: None)
    monkeypatch.setattr(runs, "train", train := Mock(side_effect=KeyboardInterrupt))

    def get_training_corrections(out):
        with pytest.raises(KeyboardInterrupt):
            forno.reproduce(
                dataset.directory, tmp_path / out, rows=["mpg2021-no-ar"], backbones=backbones,
                **OPTIONS,
            )  # fmt: skip
        return train.call_args.kwargs["corrections"]

    assert get_training_corrections("before") == {}
    Corrections(dataset).record("0.png", "red", 1)
    assert get_training_corrections("before") == {}
    assert get_training_corrections("after") == {("0.png", "red"): 1}
    Corrections(dataset).record("2.png", "red", 1)
    with pytest.raises(FornoError, match="dataset was"):
        get_training_corrections("after")


def test_the_command_parses_its_lists(discs, tmp_path, monkeypatch):
    received = {}
    monkeypatch.setattr(
        forno, "reproduce", lambda *_, **kwargs: received.update(kwargs) or {"costs": []}
    )
    arguments = ("reproduce", discs, "--out", tmp_path)
    assert models.run_cli(*arguments, "--rows", "fast, attngan", "--seeds", "3,4") is None
    assert (received["rows"], received["seeds"]) == (["fast", "attngan"], [3, 4])
    assert "integers" in models.run_cli(*arguments, "--seeds", "three")


@pytest.mark.slow
def test_other_settings_and_existing_files_are_rejected(study, reproduce, tmp_path):
    with pytest.raises(FornoError, match="width was 8, not 16"):
        reproduce(study[0], width=16, rows=["mpg2021"])
    (tmp_path / "tables.md").write_text("mine")
    with pytest.raises(FornoError, match=r"tables\.md exists"):
        reproduce(tmp_path, rows=["mpg2021"])
    assert (tmp_path / "tables.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ["mpg"]}, "Unknown preset"),
        ({"seeds": []}, "one seed"),
        ({"seeds": [-1]}, "negative"),
        ({"minutes": 1}, "not both"),
        ({"width": 0}, "--width"),
        ({"count": 2}, "8 to"),
        ({"backbone": "nothing"}, "no backbone"),
    ],
)
def test_invalid_options_are_rejected_before_anything_is_written(
    reproduce, tmp_path, options, message
):
    with pytest.raises(FornoError, match=message):
        reproduce(tmp_path / "out", view_model=None, **options)
    assert not (tmp_path / "out").exists()
