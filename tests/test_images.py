"""Files as people really have them."""

import os
import shutil
import struct
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.ndimage import center_of_mass
from torch import nn
from torchvision import transforms

import attnscope
from attnscope import InputError, Preprocess
from attnscope.data import decode, listing, pictures, similarity
from attnscope.engine.devices import workers
from attnscope.engine.inputs import feed
from attnscope.engine.inputs.opening import open_source
from tests.support import SAMPLES, close, photos, resnet

PLAIN = Preprocess((32, 32), (0.0,) * 3, (1.0,) * 3)
RAMP = np.tile(np.linspace(0, 1, 32), (32, 1))


def seen(path):
    source = open_source(path)
    return source.using(Preprocess(**vars(PLAIN) | {"levels": source.levels()})).load(0).values.numpy()


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (len(name), 0, 0)).save(name, "PNG")


@given(st.integers(20, 300), st.integers(20, 300), st.sampled_from([1.0, 0.875, 0.9]))
def test_pixels_equal_torchvisions(width, height, crop):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    theirs = transforms.Compose([transforms.Resize(int(64 / crop)), transforms.CenterCrop(64), transforms.ToTensor()])
    close(Preprocess((64, 64), crop=crop).pixels([image]), theirs(image), 1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_undone(orientation):
    upright, exif = photos()[0].resize((32, 32)), Image.Exif()
    back = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.get(orientation)
    exif[0x0112] = orientation
    (upright if back is None else upright.transpose(back)).save("a.png", exif=exif)
    close(seen("a.png"), transforms.ToTensor()(upright), 1e-6)


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.JPG"), ("P", "a.gif"), ("RGBA", "a.png"), ("LA", "a.png"), ("CMYK", "a.jpg")]
)
def test_colour_modes(mode, name):
    Image.fromarray((RAMP * 255).astype(np.uint8)).convert(mode).save(name)
    close(seen(name), np.stack([RAMP] * 3), 0.03)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sixteen.png", (RAMP * 65535).astype(np.uint16)),
        ("twelve.png", (RAMP * 4095).astype(np.uint16)),
        ("twelve.tif", (RAMP * 4095).astype(np.uint16)),
        ("colour.png", (np.dstack([RAMP] * 3) * 4095).astype(np.uint16)),
        ("unit.tif", RAMP.astype(np.float32)),
        ("hounsfield.tif", (RAMP * 2000.5 - 1000).astype(np.float32)),
    ],
)
def test_deep_files_keep_their_contrast(name, values):
    cv2.imwrite(name, values)
    close(seen(name), np.stack([RAMP] * 3), 0.002)


def test_a_dark_deep_image_stays_darker_than_its_set():
    Path("set").mkdir()
    for name, top in (("a", 1023), ("b", 4095)):
        cv2.imwrite(f"set/{name}.png", (RAMP * top).astype(np.uint16))
    assert seen("set").max() == pytest.approx(0.25, abs=0.01)


def test_broken_hidden_and_oddly_named_files_never_shift_labels():
    odd = os.fsdecode(b"set/b/caf\xe9.png")
    put("set/a/1.PNG", "set/a/.hidden.png", "set/a/._1.png", "set/b/3.png", odd, "set/.cache/4.png")
    Path("set/a/2.png").write_bytes(Path("set/a/1.PNG").read_bytes()[:60])
    for found in (
        attnscope.capture(resnet(num_classes=2), "set"),
        attnscope.capture_run(resnet(num_classes=2), "set").load(),
    ):
        assert found.files == ["set/a/1.PNG", "set/b/3.png", odd]
        assert found.labels.tolist() == [0, 1, 1]
        assert list(found.skipped) == ["set/a/2.png"]


def test_a_class_missing_from_one_split_keeps_the_numbers():
    put("set/Train/a/1.png", "set/Train/b/1.png", "set/Train/c/1.png", "set/valid/c/1.png")
    run = attnscope.capture_run(resnet(num_classes=3), "set", size=32)
    assert (run.splits, run.load().labels.tolist()) == (["val", "train"], [2])


def test_too_many_pixels_are_refused_from_the_header():
    put("big.png")
    data = bytearray(Path("big.png").read_bytes())
    data[16:24] = struct.pack(">II", 13_000, 13_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("big.png").write_bytes(data)
    with pytest.raises(InputError, match="past the limit"):
        decode.read(Path("big.png"))


@given(st.integers(0, 400), st.binary(max_size=8))
def test_a_damaged_image_is_read_or_refused(position, noise):
    photos()[0].resize((32, 32)).save("a.jpg")
    data = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(data[:position] + noise + data[position + 4 :])
    item = open_source("a.jpg").using(PLAIN).attempt(0)
    assert isinstance(item, InputError) or item.values.shape == (3, 32, 32)


def test_picture_and_mask_sit_on_the_pixels_that_the_model_saw():
    mask = Image.new("L", (120, 60))
    mask.paste(255, (40, 10, 60, 30))
    for folder, image in (
        ("images", ImageOps.colorize(mask, "black", "white")),
        ("masks", mask.point(lambda v: v > 0)),
    ):
        Path(folder).mkdir()
        image.save(f"{folder}/part.png")
    found = attnscope.capture(resnet(), "images", masks="masks", preprocess=Preprocess((32, 32), crop=0.8))
    picture, marked = (np.array(pictures.decode(found.arrays[k][0]).convert("L")) for k in ("pictures", "masks"))
    for drawn in (picture, marked):  # scaled by 2/3, then cut by 4 and 24 pixels
        assert center_of_mass(drawn) == pytest.approx((20 * 2 / 3 - 4.5, 50 * 2 / 3 - 24.5), abs=0.3)


def test_a_box_is_a_region_like_a_mask():
    photos()[0].resize((64, 32)).save("a.png")
    manifest = attnscope.Manifest([attnscope.Sample("a.png", region=attnscope.Region(boxes=((16, 0, 32, 8),)))])
    marked = np.array(pictures.decode(attnscope.capture(resnet(), manifest, preprocess=PLAIN).arrays["masks"][0]))
    assert marked.sum() == marked[:8, :16].sum() == 255 * 8 * 16


def test_namesakes_get_the_mask_of_their_own_class():
    put("images/a/1.png", "images/b/1.png", "images/b/2.png", "masks/a/1_mask.png", "masks/b/1_mask.png")
    masks = [sample.region and sample.region.mask for sample in listing.list_images("images", "masks")]
    assert masks == ["masks/a/1_mask.png", "masks/b/1_mask.png", None]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,dent\nb c.png,rost ü\n",
        "Label;File\r\ndent;a.png\r\n;\r\nrost ü;b c.png\r\n",
        "Inspection 2026\n\nfile\tclass\tnote\n.\\a.png\t dent \tx\nb c.png\trost ü\ty\n",
        '"a.png","dent"\n"b c.png","rost ü"',
        ",image,label\n0,a.png,dent\n1,b c.png,rost ü\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_as_people_save_them(text, encoding):
    put("a.png", "b c.png")
    Path("list.csv").write_bytes(text.encode(encoding))
    assert [(Path(x.path).name, x.target) for x in listing.list_images("list.csv")] == [
        ("a.png", "dent"),
        ("b c.png", "rost ü"),
    ]


@given(st.text(st.characters(categories=["Lo"]), min_size=1, max_size=6))
def test_utf_8_is_never_taken_for_another_encoding(name):
    put("a.png")
    Path("list.csv").write_text(f"file,label\na.png,{name}\nTotal,1\n", encoding="utf-8")
    assert [sample.target for sample in listing.list_images("list.csv")] == [name]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,kind,shift\na.png,dent,night\n", "could be in any of"),
        ("file,label\nz.png,x\n", "no image file"),
        ("", "no image"),
    ],
)
def test_an_ambiguous_list_names_the_cause(text, cause):
    put("a.png")
    Path("list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        listing.list_images("list.csv")


@given(st.lists(st.booleans(), min_size=1, max_size=70).filter(any), st.integers(1, 40))
def test_images_keep_their_order_around_those_that_are_skipped(usable, batch_size):
    class Folder(list):  # as ImageFolder presents itself
        classes, loader, samples = ("a",), None, [(f"{n}.png", 0) for n in range(len(usable))]

    images = torch.rand(len(usable), 3, 8, 8)
    spoilt = [
        image if fine else (image * torch.nan, "text")[n % 2]
        for n, (image, fine) in enumerate(zip(images, usable, strict=True))
    ]
    model = nn.Sequential(nn.Conv2d(3, 2, 2, 2), nn.AvgPool2d(4), nn.Flatten(), nn.Linear(2, 3))
    found = attnscope.capture(model, Folder(spoilt), batch_size=batch_size)
    assert found.files == [f"{n}.png" for n in np.flatnonzero(usable)]
    assert list(found.skipped) == [f"{n}.png" for n, fine in enumerate(usable) if not fine]
    close(found.logits, model(images[usable]))


@given(st.integers(1, 20), st.integers(4, 300), st.none() | st.integers(4, 300), st.sampled_from([1, 3]))
def test_a_chunks_signatures_are_those_of_each_image_alone(count, height, width, channels):
    images = np.random.default_rng(0).integers(256, size=(count, height, width or height, channels), dtype=np.uint8)
    for values, signature in zip(images, similarity.signatures(images), strict=True):
        image = Image.fromarray(values.squeeze())
        np.testing.assert_array_equal(signature, image.convert("L").resize((32, 32), Image.Resampling.BOX))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="workers are for Linux")
def test_worker_processes_give_what_threads_do(monkeypatch):
    shutil.copytree(SAMPLES / "images", "images")
    Path("images/good/broken.jpg").write_bytes(b"no image")
    job = {"model": SAMPLES / "ckpt.pt", "images": "images", "masks": SAMPLES / "masks", "batch_size": 1}
    expected = attnscope.capture(**job)
    monkeypatch.setattr(workers, "loader_settings", lambda *_: {"num_workers": 2, "multiprocessing_context": "fork"})
    monkeypatch.setattr(feed, "WORKERS_FROM_FILES", 1)
    monkeypatch.setattr(feed, "FILES_PER_WORKER", 10)
    found = attnscope.capture(**job)
    assert found.skipped == expected.skipped != {}
    for name, values in expected.arrays.items():
        np.testing.assert_array_equal(found.arrays[name], values)


def test_a_tensors_picture_is_the_image_that_it_came_from():
    photo = np.array(photos()[1].resize((64, 48)))
    plain = transforms.ToTensor()(photo)
    forms = [plain, transforms.Normalize(Preprocess().mean, Preprocess().std)(plain), 40 * plain - 7]
    found = attnscope.capture(resnet(), torch.stack(forms), preprocess=Preprocess())
    stretched = 255.0 * (photo - photo.min()) / np.ptp(photo)
    for data, expected in zip(found.arrays["pictures"], (photo, photo, stretched), strict=True):
        assert np.abs(np.array(pictures.decode(data), float) - expected).mean() < 6


def test_every_form_of_input_gives_the_same():
    model, images = resnet(), [photo.resize((32, 32)) for photo in photos()]
    tensor = torch.stack([transforms.ToTensor()(image) for image in images])
    for number, image in enumerate(images):
        image.save(f"{number}.png")
    dataset = torch.utils.data.TensorDataset(tensor, torch.tensor([1, 0]))
    for form in (
        images,
        tensor,
        tensor.numpy(),
        ".",
        ["0.png", "1.png"],
        dataset,
        torch.utils.data.DataLoader(dataset),
    ):
        close(attnscope.capture(model, form, preprocess=PLAIN).logits, model(tensor))


@pytest.mark.parametrize(
    "images", [[], torch.zeros(1, 3, 8, 8, dtype=torch.uint8), torch.full((1, 3, 8, 8), torch.nan), 7]
)
def test_unusable_input_is_refused(images):
    with pytest.raises(InputError):
        attnscope.capture(resnet(), images)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("order", [str, int])
def test_numbered_folders_are_read_in_the_order_that_the_model_learned(first, order):
    """ImageFolder puts 10 before 2, and timm's reader after it."""
    names = sorted(map(str, range(first, first + 12)), key=order)
    pixels = 255 * np.eye(12, dtype=np.uint8).reshape(12, 2, 2, 3)
    for name, values in zip(names, pixels, strict=True):
        Path("data", name).mkdir(parents=True)
        Image.fromarray(values).save(f"data/{name}/a.png")
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Flatten(), nn.Linear(12, 12))
    nn.init.dirac_(model[0].weight)
    model[2].weight.data = torch.tensor(pixels).permute(0, 3, 1, 2).flatten(1) / 25
    model[0].bias.data.zero_()
    preprocess = Preprocess((2, 2), (0, 0, 0), (1, 1, 1))
    found = attnscope.capture(model, "data", preprocess=preprocess)
    assert found.metrics["correct"].all()
    assert found.classes == names
    with attnscope.Recorder(model, "run", "data", "data", preprocess=preprocess) as recorder:
        assert recorder.record(0)["val/accuracy"] == 1
