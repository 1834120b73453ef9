import csv
import shutil
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import typer
from PIL import Image
from typer.testing import CliRunner

from forno.cli.label import label as command
from forno.data.prepare import prepare
from forno.errors import FornoError
from forno.labelling import zero_shot
from forno.labelling.relabel import relabel
from forno.labelling.siglip import Siglip
from forno.labelling.zero_shot import label
from forno.runtime.device import select_runtime


class ColorEncoder:
    """A stub that embeds two colors, and classifies every image as a teapot."""

    name, input_size, scale = "colors", 12, 30.0

    def __init__(self, *_):
        pass

    def embed_texts(self, prompts):
        words = [[word in text for word in ("teapot", "dark red", "blue")] for text in prompts]
        return F.normalize(torch.tensor(words).float(), dim=-1)

    def embed_images(self, pixels):
        channels = torch.tensor(pixels).permute(0, 3, 1, 2)[:, [0, 2]] / 255
        views = torch.cat([F.adaptive_avg_pool2d(channels, n).flatten(2) for n in (1, 3)], 2)
        return F.normalize(F.pad(views.mT, (1, 0), value=1), dim=-1)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(zero_shot, "Siglip", ColorEncoder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    directory = tmp_path / "photos"
    (directory / "more").mkdir(parents=True)
    for name, color in {"=red": "red", "more/blue, (2)": "blue", "plain": "black"}.items():
        Image.new("RGB", (48, 36), color).save(directory / f"{name}.png")
    spot = Image.new("RGB", (48, 36))
    spot.paste("red", (0, 0, 16, 12))
    spot.save(directory / "spot.png")
    (directory / "broken.jpg").touch()
    return directory


TRUTH = [[1, 0], [0, 1], [0, 0], [1, 0]]


def test_the_commands_table_becomes_a_model_labelled_dataset(source, tmp_path):
    app, table = typer.Typer(), tmp_path / "labels.csv"
    app.command()(command)
    archive = shutil.make_archive(tmp_path / "set", "zip", source)
    options = [archive, "--attributes", "Dark-Red, blue,dark red,", "--out", str(table)]
    output = CliRunner().invoke(app, options, catch_exceptions=False).output
    for text in ("Model-labelled 4 images", "'teapot'", "2 yes, 2 no", "Skipped broken.jpg"):
        assert text in output
    with table.open() as file:
        header, first, *_ = csv.reader(file)
    assert (header, first[0]) == (["file_name", "dark_red", "blue", "model_labelled"], "./=red.png")

    # The mark survives each way of passing the labels on.
    first = prepare(source, tmp_path / "a", labels=table)
    again = prepare(source, tmp_path / "b", labels=tmp_path / "a" / "metadata.csv")
    last = prepare(source, tmp_path / "c", labels=relabel(again.dataset, tmp_path / "n.csv").path)
    for summary in (first, again, last):
        assert summary.dataset.labels.tolist() == TRUTH
        assert "model-labelled, by colors" in str(summary)
    with pytest.raises(FornoError, match="exists"):
        label(source, ["blue"], table)


def test_a_score_depends_on_no_other_image_or_attribute(source):
    together = label(source, ["dark red", "blue"], subject="teapot")
    alone = label(source / "=red.png", ["dark red"], subject="teapot")
    assert alone.scores[0, 0] == together.scores[0, 0] > together.scores[3, 0] > 0.5


def test_each_model_embeds_the_possible_subjects_once(source, monkeypatch):
    class CountingEncoder(ColorEncoder):
        prompts, shift = 0, 0.0

        def embed_texts(self, prompts):
            CountingEncoder.prompts += len(prompts)
            return super().embed_texts(prompts) + self.shift

    def embeds_subjects():
        CountingEncoder.prompts = 0
        assert label(source, ["blue"]).subject == "teapot"
        return CountingEncoder.prompts > 100

    monkeypatch.setattr(zero_shot, "Siglip", CountingEncoder)
    assert [embeds_subjects(), embeds_subjects()] == [True, False]
    CountingEncoder.shift = 0.01
    assert [embeds_subjects(), embeds_subjects()] == [True, False]


def test_scores_can_be_overruled_in_a_spreadsheet(source, tmp_path):
    (tmp_path / "t.csv").write_text(
        "file_name;lid;price;model_labelled\nplain;0,49;0,5;m\nspot;yes;12;m\n=red;0,5;;m\n"
    )
    labels = prepare(source, tmp_path / "out", labels=tmp_path / "t.csv").dataset.labels
    np.testing.assert_array_equal(labels, [[1, np.nan], [np.nan, np.nan], [0, 0.5], [1, 12]])


@pytest.mark.parametrize(
    ("file", "names", "out", "message"),
    [
        ("", [" "], "t.csv", "1 to 256"),
        ("", ["Split"], "t.csv", "cannot be named"),
        ("", ["lid"], "t.xlsx", "written as CSV"),
        ("broken.jpg", ["lid"], "t.csv", "no readable image"),
    ],
)
def test_invalid_requests_are_rejected(source, tmp_path, file, names, out, message):
    with pytest.raises(FornoError, match=message):
        label(source / file, names, tmp_path / out)
    assert not (tmp_path / out).exists()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(FornoError, match="`label` extra"):
        Siglip(None, select_runtime("cpu"))


@pytest.mark.slow
def test_embeddings_are_the_librarys_and_pickles_are_rejected(tmp_path):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({"?": 0, "_": 1, "red": 2, "pot": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")
    tiny = {"hidden_size": 16, "intermediate_size": 16}
    tiny |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config=tiny | {"vocab_size": 4, "max_position_embeddings": 4},
        vision_config=tiny | {"image_size": 28, "patch_size": 4},
    )
    model = transformers.SiglipModel(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)

    siglip = Siglip(tmp_path, select_runtime("cpu", "float32"))
    pixels = np.random.default_rng(0).integers(0, 256, (2, 28, 28, 3), np.uint8)
    images = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    reference = model(input_ids=torch.tensor([[2, 3, 1, 1]]), pixel_values=images)
    with (tmp_path / "model.safetensors").open("r+b") as file:  # loaded weights are not mapped
        file.write(bytes((tmp_path / "model.safetensors").stat().st_size))
    views = siglip.embed_images(pixels)
    logits = siglip.scale * views[:, 0] @ siglip.embed_texts(["red pot"]).T + model.logit_bias
    torch.testing.assert_close(logits, reference.logits_per_image)
    top_right = reference.vision_model_output.last_hidden_state[
        :, [4, 5, 6, 11, 12, 13, 18, 19, 20]
    ]
    torch.testing.assert_close(views[:, 3], F.normalize(model.vision_model.head(top_right)))

    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(FornoError, match="could not be loaded"):
        Siglip(tmp_path, select_runtime("cpu"))
