import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from forno.data import photos
from forno.data.photos import read_photo, resize_to_square
from forno.errors import FornoError

QUARTERS = np.array([[[210, 50, 40], [60, 190, 80]], [[30, 50, 170], [240, 220, 70]]], np.uint8)
PIXELS = QUARTERS.repeat(16, axis=0).repeat(32, axis=1)
IMAGE = Image.fromarray(PIXELS)
GRAY = IMAGE.convert("L")
LEVELS = np.asarray(GRAY)


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    file.seek(0)
    return file


def assert_image_close(actual, expected, tolerance=1):
    assert (actual.mode, actual.size) == ("RGB", expected.size)
    assert np.abs(np.asarray(actual, int) - np.asarray(expected.convert("RGB"))).mean() <= tolerance


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_every_orientation_comes_out_upright(image_format, tag):
    stored = PIXELS[:: -1 if tag in (3, 4, 7, 8) else 1, :: -1 if tag in (2, 3, 6, 7) else 1]
    stored = stored.swapaxes(0, 1) if tag > 4 else stored
    exif = Image.Exif()
    exif[0x0112] = tag
    assert_image_close(
        read_photo(encode_image(Image.fromarray(stored), image_format, exif=exif)), IMAGE, 6
    )


@pytest.mark.parametrize(
    ("mode", "image_format"), [("CMYK", "JPEG"), ("YCbCr", "TIFF"), ("LAB", "TIFF"), ("RGB", "GIF")]
)
def test_color_modes(mode, image_format):
    assert_image_close(read_photo(encode_image(IMAGE.convert(mode), image_format)), IMAGE, 3)


@pytest.mark.parametrize(
    ("values", "image_format"),
    [
        (LEVELS, "PNG"),
        (LEVELS.astype(np.uint16) * 257, "PNG"),
        ((LEVELS.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        (LEVELS.astype(np.int32) * 257, "PPM"),
        (LEVELS.astype(np.int32) * 257, "TIFF"),
        (LEVELS.astype(np.float32) / 255, "TIFF"),
        (LEVELS.astype(np.float32), "TIFF"),
    ],
)
def test_gray_of_any_depth(values, image_format):
    assert_image_close(read_photo(encode_image(Image.fromarray(values), image_format)), GRAY, 0)


@pytest.mark.parametrize(
    ("mode", "color", "options", "expected"),
    [
        ("RGBA", (255, 0, 255, 0), {}, (255, 255, 255)),
        ("RGBA", (0, 0, 255, 128), {}, (127, 127, 255)),
        ("LA", (9, 0), {}, (255, 255, 255)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        ("I;16", 300, {"transparency": 300}, (255, 255, 255)),
    ],
)
def test_transparency_is_on_white(mode, color, options, expected):
    assert (
        read_photo(encode_image(Image.new(mode, (4, 4), color), **options)).getpixel((0, 0))
        == expected
    )


def test_a_color_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    actual = read_photo(encode_image(Image.fromarray(PIXELS[..., ::-1]), icc_profile=swapped))
    assert_image_close(actual, IMAGE)
    assert not actual.info
    assert_image_close(read_photo(encode_image(IMAGE, icc_profile=b"broken")), IMAGE, 0)


def test_heic(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(IMAGE).save(tmp_path / "a.heic", quality=95)
    assert_image_close(read_photo(tmp_path / "a.heic"), IMAGE, 6)


def test_heic_without_the_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "_enable_heic", lambda: False)
    (tmp_path / "a.HEIC").write_bytes(b"no decoder knows this")
    with pytest.raises(FornoError, match="`heic` extra"):
        read_photo(tmp_path / "a.HEIC")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_rejected_from_the_header(side):
    data = bytearray(encode_image(IMAGE, "BMP").getvalue())
    data[18:26] = struct.pack("<ii", side, side)
    with pytest.raises(FornoError, match="120 megapixels"):
        read_photo(io.BytesIO(data))


def test_postscript_is_not_run():
    with pytest.raises(FornoError, match="not a supported image"):
        read_photo(encode_image(IMAGE, "EPS"))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.floats(0, 0.6))
def test_a_file_that_is_truncated_is_rejected(image_format, fraction):
    data = encode_image(IMAGE, image_format).getvalue()
    with pytest.raises(FornoError, match="corrupt"):
        read_photo(io.BytesIO(data[: int(fraction * len(data))]))


def test_crop_pad_and_squash():
    wide = Image.new("RGB", (96, 32), "red")
    wide.paste("blue", (24, 0, 72, 32))
    corners = {fit: resize_to_square(wide, 32, fit).getpixel((0, 0)) for fit in photos.FITS}
    assert corners == {"crop": (0, 0, 255), "pad": (255, 255, 255), "squash": (255, 0, 0)}
    assert resize_to_square(Image.new("RGB", (500, 1)), 32, "pad").size == (32, 32)
