"""The retrieval model, its loss and MedR."""

import shutil
from itertools import permutations

import numpy as np
import pytest
import torch
from helpers.bert import VOCABULARY, write_bert
from helpers.models import run_cli
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn

from forno import Attribute, FornoError, open_dataset
from forno.metrics.ranks import chance_rank, median_rank
from forno.models.retriever import load_retriever
from forno.nets.bert import tokenize_name
from forno.nets.retrieval import TextEncoder
from forno.storage.weights import load_weights, save_weights
from forno.training.retrieval import (
    build_retrieval,
    group_by_label_set,
    hardest_triplet_loss,
    train_retrieval,
    triplet_loss,
)

SMALL_BACKBONE = "resnet18.a1_in1k"


def test_names_are_tokenized_by_longest_match():
    assert tokenize_name("Pepperoni", VOCABULARY) == ["pepper", "##oni"]
    assert tokenize_name("réd_olives", VOCABULARY) == ["red", "olive", "##s"]
    assert tokenize_name("red+олива", VOCABULARY) == ["red", "[UNK]", "[UNK]"]


@torch.no_grad()
def test_the_text_encoder_is_a_transformer_over_the_names_present(backbones, tmp_path):
    shutil.copy(backbones / f"{SMALL_BACKBONE}.safetensors", tmp_path)
    bert = write_bert(tmp_path)
    attributes = [Attribute("pepperoni"), Attribute("mass", "number"), Attribute("red_olives")]
    network = build_retrieval(attributes, 32, tmp_path, backbone=SMALL_BACKBONE).eval()
    layers = [nn.TransformerEncoderLayer(768, 2, 3072, 0, "gelu", 1e-12) for _ in range(2)]
    for reference, layer in zip(layers, network.text.layers, strict=True):
        attention = reference.self_attn
        attention.in_proj_weight.copy_(
            torch.cat([layer.query.weight, layer.key.weight, layer.value.weight])
        )
        attention.out_proj, reference.linear1, reference.linear2 = (
            layer.attention_output,
            layer.mlp_input,
            layer.mlp_output,
        )
    sentences = ["empty", "pepper ##oni", "red olive ##s", "pepper ##oni red olive ##s"]
    actual = network.encode_labels(torch.tensor([[0, torch.nan], [1, 0], [0, 1], [1, 1]]))
    for sentence, feature in zip(sentences, actual, strict=True):
        rows = [VOCABULARY.index(piece) for piece in f"[CLS] {sentence} [SEP]".split()]
        x = bert["word_embeddings.weight"][rows] + bert["position_embeddings.weight"][: len(rows)]
        x = x + bert["token_type_embeddings.weight"][0]
        x = nn.functional.layer_norm(
            x, [768], bert["LayerNorm.gamma"], bert["LayerNorm.beta"], 1e-12
        )
        torch.testing.assert_close(feature, nn.Sequential(*layers)(x)[0], atol=1e-4, rtol=0)

    nearly = network.encode_labels(torch.tensor([[1e-4, 1], [1 - 1e-4, 1]]))
    torch.testing.assert_close(nearly, actual[2:], atol=0.01, rtol=0)
    assert network.encode_images(torch.zeros(2, 3, 48, 48)).shape == (2, 768)


def test_invalid_attributes_and_missing_embeddings_are_reported(tmp_path):
    with pytest.raises(FornoError, match="at least one binary"):
        build_retrieval([Attribute("mass", "number")], 32, False)
    with pytest.raises(FornoError, match=r"bert-base-uncased\.txt.*--backbones"):
        build_retrieval([Attribute("red")], 32, tmp_path)
    with pytest.raises(FornoError, match="1 to 509 word pieces"):
        TextEncoder([2] * 255)


def test_the_papers_loss_mines_the_nearest_other_of_either_kind():
    texts, images = 0.3 * torch.randn(2, 5, 3)
    points, losses = [*texts, *images], []
    for i, anchor in enumerate(points):
        partner = torch.dist(anchor, points[(i + 5) % 10])
        nearest = min(torch.dist(anchor, p) for j, p in enumerate(points) if j % 5 != i % 5)
        losses.append(max(0, 0.3 + float(partner - nearest)))
    assert float(hardest_triplet_loss(texts, images)) == pytest.approx(np.mean(losses))
    assert hardest_triplet_loss(10 * torch.eye(3), 10 * torch.eye(3) + 0.1) == 0


def test_the_fast_loss_is_the_mean_over_all_triplets_at_unit_length():
    texts, images = nn.functional.normalize(torch.randn(2, 5, 3), dim=2)
    losses = [
        nn.functional.triplet_margin_loss(anchors[i], others[i], others[j], 0.3)
        for anchors, others in ((texts, images), (images, texts))
        for i, j in permutations(range(5), 2)
    ]
    assert float(triplet_loss(7 * texts, images)) == pytest.approx(
        float(sum(losses)) / 50, abs=1e-5
    )


@pytest.mark.slow
def test_training_aligns_images_with_labels_and_the_file_is_self_contained(
    discs, backbones, tmp_path
):
    (directory := tmp_path / "backbones").mkdir()
    shutil.copy(backbones / f"{SMALL_BACKBONE}.safetensors", directory)
    write_bert(directory)
    out, options = (
        tmp_path / "out",
        {"backbone": SMALL_BACKBONE, "backbones": directory, "device": "cpu"},
    )
    train_retrieval(discs, out, kimg=0.08, **options)
    shutil.rmtree(directory)
    retriever, dataset = load_retriever(out), open_dataset(discs)
    assert retriever.training["held_out"] == {"medr": 1, "chance": 1.5, "lists": 2}
    texts, images = retriever.encode_labels([[0], [1]]), retriever.encode_pixels(dataset.pixels())
    assert (cosine_similarity(images, texts).argmax(1) == dataset.labels[:, 0]).mean() > 0.9
    with pytest.raises(FornoError, match="one amount for each of: red"):
        retriever.encode_labels([[0, 1]])

    header, tensors = load_weights(out, "retrieval model")
    tensors = {"text.word_embeddings": tensors["text.word_embeddings"]}
    for change, message in (
        ({"token_counts": [10**12]}, "word pieces"),
        ({"input_size": 10**6}, "32 to 512"),
        ({}, "Missing"),
    ):
        save_weights(
            out, "retrieval model", header | {"network": header["network"] | change}, tensors
        )
        with pytest.raises(FornoError, match=f"is corrupt.*{message}"):
            load_retriever(out)


@pytest.mark.slow
def test_the_command_runs_the_papers_preset(discs, backbones, tmp_path, capsys):
    shutil.copy(backbones / f"{SMALL_BACKBONE}.safetensors", tmp_path)
    write_bert(tmp_path)
    arguments = ["train-retrieval", discs, "--out", tmp_path / "out", "--backbones", tmp_path]
    assert (
        run_cli(
            *arguments,
            "--preset",
            "paper",
            "--backbone",
            SMALL_BACKBONE,
            "--size",
            32,
            "--kimg",
            0.004,
        )
        is None
    )
    assert "(chance 1.5) among 2 held-out label sets" in capsys.readouterr().out


def test_rows_are_grouped_by_their_known_positive_labels():
    label_sets, groups = group_by_label_set(np.array([[1, 0], [np.nan] * 2, [0, 0], [1, np.nan]]))
    assert label_sets.tolist() == [[0, 0], [1, 0]]
    assert [group.tolist() for group in groups] == [[2], [0, 3]]


@pytest.mark.parametrize("offset", [0, 1, 3, 7])
def test_median_rank_on_a_circle(offset):
    """A query turned `offset` and a quarter places from its item has 2 × `offset` nearer items."""

    def make_circle(start):
        angles = (np.arange(40) + start) * 2 * np.pi / 40
        return np.stack([np.cos(angles), np.sin(angles)], 1)

    lengths = np.arange(1, 41)[:, None]
    assert median_rank(make_circle(offset + 0.25), lengths * make_circle(0)) == 2 * offset + 1


def test_uninformative_features_rank_at_chance():
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(2, 999, 8))
    assert chance_rank(999) == 500 == median_rank(queries, np.ones((999, 8)))
    assert median_rank(queries, items) == pytest.approx(500, abs=50)
