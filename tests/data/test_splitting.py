"""Copies of test images stay out of the training split."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from forno.data.splitting import find_duplicates, make_thumbnail


def generate_image(seed, resolution=64):
    colors = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(colors).resize((resolution, resolution), Image.Resampling.BICUBIC)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.integers(32, 96))
def test_a_flipped_and_resized_image_is_a_duplicate(seed, resolution):
    images = [generate_image(seed + index) for index in range(10)]
    images += [ImageOps.mirror(generate_image(seed + index, resolution)) for index in range(5)]
    thumbnails = np.stack([make_thumbnail(image) for image in images])
    assert find_duplicates(thumbnails) == [[index, index + 10] for index in range(5)]
    assert find_duplicates(thumbnails, match_flips=False) == []
