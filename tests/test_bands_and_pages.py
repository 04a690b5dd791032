"""TIFFs with bands or pages, and HEIC."""

import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import attnscope
from attnscope import InputError
from attnscope.data import decode
from attnscope.data.frames import in_order
from attnscope.models.loaded import Request
from attnscope.models.published import describe
from tests.support import close, photos, resnet

AS_THEY_ARE = {"size": 32, "mean": [0], "std": [1]}
GREY = {"photometric": "minisblack"}
WRITERS = {
    "interleaved": lambda path, x: tifffile.imwrite(path, np.moveaxis(x, 0, 2), planarconfig="contig", **GREY),
    "planar": lambda path, x: tifffile.imwrite(path, x, planarconfig="separate", compression="lzw", **GREY),
    "tiled": lambda path, x: tifffile.imwrite(path, x, planarconfig="separate", tile=(16, 16), bigtiff=True, **GREY),
    "pages": lambda path, x: tifffile.imwrite(path, x, metadata=None, byteorder=">", **GREY),
    "page by page": lambda path, x: [tifffile.imwrite(path, page, append=n > 0) for n, page in enumerate(x)],
    "bands last": lambda path, x: tifffile.imwrite(path, np.moveaxis(x, 0, 2)),
    "imagej": lambda path, x: tifffile.imwrite(path, x, imagej=True, metadata={"axes": "CYX"}),
    "ome": lambda path, x: tifffile.imwrite(path, x, ome=True, metadata={"axes": "CYX"}, **GREY),
}


def noise(*shape, dtype="uint16"):
    return np.random.default_rng(0).integers(256, size=shape).astype(dtype)


def read(path):
    return np.array(decode.read(Path(path)))


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=4)
@given(bands=st.sampled_from([2, 5, 13]), dtype=st.sampled_from(["uint8", "uint16", "float32"]))
def test_bands_come_back_as_they_were_written(writer, bands, dtype):
    WRITERS[writer](name := f"{bands}-{dtype}.tif", values := noise(bands, 30, 34, dtype=dtype))
    assert len(attnscope.list_images(name)) == 1
    assert np.array_equal(read(name), values)


@pytest.mark.parametrize(
    ("bands", "writer", "dtype"), [(13, "planar", "uint16"), (2, "pages", "float32"), (4, "bands last", "uint8")]
)
def test_a_model_gets_all_its_bands(bands, writer, dtype):
    WRITERS[writer]("a.tif", values := noise(bands, 32, 32, dtype=dtype))
    model = resnet(in_chans=bands)
    found = attnscope.capture(model, "a.tif", levels=(0, 255), **AS_THEY_ARE)
    close(found.logits, model(images := torch.tensor(values / 255).float()[None]))
    close(attnscope.capture(model, (images - 0.5) * 4).logits, model((images - 0.5) * 4))


def test_a_checkpoint_tells_its_bands_and_the_flag_chooses_them(cli):
    WRITERS["interleaved"]("a.tif", values := noise(13, 32, 32))
    torch.save((model := timm.create_model("test_resnet", in_chans=4).eval()).state_dict(), "model.pt")
    command = "capture model.pt a.tif --arch test_resnet --size 32 --crop 1 --mean 0 --std 1"
    assert "13 bands or pages, and the model takes 4" in cli(*command.split())[1]
    assert "bands 4,3,2,8" in cli(*command.split(), "--bands", "4,3,2,8", "--out", "run")[1]
    close(attnscope.open_run("run").load().logits, model(torch.tensor(values[[3, 2, 1, 7]] / 255).float()[None]))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"bands": [1, 2, 3, 9]}, "names band 9"),
        ({"bands": [0, 1, 2, 3]}, "counts from 1"),
        ({"bands": [1, 2]}, "model's 4 channels"),
        ({"mean": [0.1, 0.2, 0.3]}, "one value or 4"),
        ({"levels": "bright"}, "window or minmax"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, cause):
    WRITERS["planar"]("a.tif", noise(5, 32, 32))
    with pytest.raises(InputError, match=cause):
        attnscope.capture(resnet(in_chans=4), "a.tif", size=32, **flags)


def test_a_file_with_other_bands_is_listed_and_the_search_goes_on():
    for n in range(16):
        Path("set", "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        WRITERS["planar"](f"set/{'ab'[n % 2]}/{n}.tif", noise(5 if n else 6, 32, 32) + n)
    photos()[0].save("set/a/photo.png")
    model = nn.Sequential(nn.Conv2d(5, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    found = attnscope.capture(model, "set", size=32)
    assert len(found.files) == 15
    assert [cause.split(",")[0] for cause in found.skipped.values()] == [f"it has {n} bands or pages" for n in (6, 3)]


def test_train_drops_no_band():
    for n in range(20):
        Path("set", "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        WRITERS["planar"](f"set/{'ab'[n % 2]}/{n}.tif", noise(5, 32, 32) + n)
    with pytest.raises(InputError, match="5 bands"):
        attnscope.train("set", "resnet-mini", "run", 1, size=32)


def test_a_stem_that_gets_folded_patches_does_not_count_as_bands():
    model = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 2, 1))
    assert len(describe(model, Request()).preprocess.mean) == 3


def test_deep_transparency_is_no_band_for_a_colour_model():
    tifffile.imwrite("a.tif", values := noise(32, 32, 4), photometric="rgb", extrasamples=["unassalpha"])
    model = resnet()
    expected = model(torch.tensor(values[..., :3] / 255).float().permute(2, 0, 1)[None])
    close(attnscope.capture(model, "a.tif", **AS_THEY_ARE).logits, expected)


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "ZCYX"), ("ome", "ZCYX"), ("ome", "CTYX")])
def test_slices_and_time_points_are_images_of_their_own(kind, axes):
    values = noise(5, 2, 16, 16)
    tifffile.imwrite("a.tif", values.swapaxes(0, axes.index("C") - 1 and 1), metadata={"axes": axes}, **{kind: True})
    assert np.array_equal([read(sample.path) for sample in attnscope.list_images("a.tif")], values)


def test_colour_pages_are_frames_and_previews_are_not():
    pages = [photo.resize((32, 32)) for photo in photos()[:2]]
    pages[0].save("a.tif", save_all=True, append_images=[pages[0].resize((8, 8)), pages[1]], compression="tiff_lzw")
    assert np.array_equal([read(sample.path)[0] for sample in attnscope.list_images("a.tif")], pages)


def test_pages_that_may_be_slices_are_never_just_the_first():
    WRITERS["pages"]("a.tif", values := noise(6, 32, 32))
    with pytest.raises(InputError, match="6 bands or pages, and the model takes 1"):
        attnscope.capture(resnet(in_chans=1), "a.tif", size=32)
    Path("list.csv").write_text("file,label\na.tif#5,x\na.tif#7,y\n")
    assert np.array_equal(read("a.tif#5"), values[4:5])
    found = attnscope.capture(resnet(in_chans=1, num_classes=2), "list.csv", size=32)
    assert (found.files, found.skipped) == (["a.tif#5"], {"a.tif#7": "it has no frame 7, only 6"})


def test_each_slice_gets_its_own_slice_of_a_mask():
    for folder in ("images", "masks"):
        Path("set", folder).mkdir(parents=True)
    tifffile.imwrite("set/images/a.tif", noise(5, 32, 32), imagej=True, metadata={"axes": "ZYX"})
    masks = np.broadcast_to(np.arange(32) < 4 * np.arange(1, 6)[:, None, None], (5, 32, 32)).astype(np.uint8)
    WRITERS["pages"]("set/masks/a.tif", masks)
    close(attnscope.capture(resnet(), "set", size=32).metrics["gradcam.mask_area"], masks.mean((1, 2)))
    WRITERS["pages"]("set/masks/a.tif", masks[:2])
    with pytest.raises(InputError, match=r"5 frames, and its mask .* has 2"):
        attnscope.list_images("set")


def test_a_recorder_reads_bands_from_folders_at_the_levels_of_training():
    for split, gain in (("train", 16), ("val", 1)):
        for n in range(8):
            Path(split, "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
            WRITERS["planar"](f"{split}/{'ab'[n % 2]}/{n}.tif", noise(5, 32, 32) * gain // (n + 1))
    model = resnet(in_chans=5, num_classes=2)
    read_as = attnscope.Preprocess((32, 32), (0.0,) * 5, (1.0,) * 5)
    with attnscope.Recorder(model, "run", train="train", val="val", preprocess=read_as) as recorder:
        recorder.record(1)
    found = attnscope.open_run("run").load()
    close(found.logits, model(torch.tensor(np.array([tifffile.imread(x) for x in found.files]) / 4095).float()))


@pytest.mark.parametrize(("shape", "cause"), [((13, 7000, 7000), "in 13 bands is past"), ((600, 4, 4), "600 bands")])
def test_the_limits_count_bands(shape, cause):
    tifffile.imwrite("a.tif", shape=shape, dtype="uint8", planarconfig="separate", **GREY)  # a sparse file
    with pytest.raises(InputError, match=cause):
        read("a.tif")


@given(st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_a_damaged_tiff_is_read_or_refused(position, damage):
    WRITERS["imagej"]("a.tif", noise(5, 16, 16))
    data = Path("a.tif").read_bytes()
    Path(name := f"{position}.tif").write_bytes(data[:position] + damage + data[position + len(damage) :])
    try:
        assert all(len(read(sample.path)) for sample in attnscope.list_images(name))
    except InputError as error:
        assert str(error)


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_heic_is_read_upright(name):
    upright, exif = photos()[0].resize((64, 48)), Image.Exif()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(upright.transpose(Image.Transpose.ROTATE_90))
    stored.save(name, quality=-1, chroma=444, exif=exif.tobytes())
    assert np.abs(read(attnscope.list_images(name).samples[0].path)[0] - np.asarray(upright, float)).mean() < 2


def test_without_its_library_heic_names_the_extra(monkeypatch):
    pillow_heif.from_pillow(photos()[0].resize((64, 64))).save("a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"attnscope\[heic\]"):
        read("a.heic")


@pytest.mark.parametrize("bands", [1, 4])
def test_a_geotiffs_value_for_no_data_does_not_set_the_levels(bands):
    values = np.linspace(20, 30.5, 256 * bands, dtype="float32").reshape(bands, 16, 16)
    values[:, 8:12] = -9999
    layout = {"planarconfig": "separate"} if bands > 1 else {}
    tifffile.imwrite("map.tif", values, photometric="minisblack", extratags=[(42113, "s", 0, "-9999")], **layout)
    assert decode.levels([Path("map.tif")]) == (20, 30.5)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.heic", "a.png"])
def test_each_frame_of_an_animation_is_an_image(name):
    first, *others = (Image.new("RGB", (64, 64), (20 * n,) * 3) for n in range(11 if name == "a.gif" else 3))
    if name == "a.heic":
        photos = pillow_heif.from_pillow(first)
        for image in others:
            photos.add_from_pillow(image)
        photos.save(name, quality=-1, primary_index=1)
    else:
        first.save(name, save_all=True, append_images=others, lossless=True)
    paths = [f"{name}#{n + 1}" for n in range(1 + len(others))]
    assert [Path(x.path).name for x in attnscope.list_images(name)] == ([name] if name == "a.png" else paths)
    np.testing.assert_allclose([read(path).mean() for path in paths], 20 * np.arange(len(paths)), atol=2)
    with pytest.raises(InputError, match="frames; name one"):
        read(name)


def test_a_cameras_second_picture_is_no_frame():
    Image.new("RGB", (16, 16), "white").save("a.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    assert read("a.jpg").min() > 250


def test_frames_sort_by_their_numbers():
    paths = ["a.dcm", "a.dcm#2", "a.dcm#10", "b.dcm#1"]
    assert sorted([*paths[2:], *paths[:2]], key=in_order) == paths
