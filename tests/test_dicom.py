"""DICOM files, against pydicom's own functions and the files that it ships."""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut
from torch import nn

import attnscope
from attnscope import InputError, Preprocess
from attnscope.data import decode, pictures
from tests.support import close, resnet

BUNDLED = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = np.linspace(0, 4095, 256).reshape(16, 16).astype(np.uint16)
PATIENT = {
    "PatientName": "Quillfeather^Zebedee",
    "PatientID": "MRN77310442",
    "PatientBirthDate": "19310717",
    "InstitutionName": "Saint Xanthippe",
    "AccessionNumber": "ACC5519073",
    "StudyInstanceUID": "1.2.826.0.1.55512345",
}


def item(**tags):
    (made := pydicom.Dataset()).update(tags)
    return made


def write(path, pixels=RAMP, kind="MONOCHROME2", bits=12, **tags):
    made = item(SOPClassUID=pydicom.uid.CTImageStorage, SOPInstanceUID="1.2.3", **PATIENT, **tags)
    made.set_pixel_data(pixels, kind, bits, generate_instance_uid=False)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path, enforce_file_format=True)
    return made


def seen(path, levels=None):
    planes = decode.read(Path(path))
    levels = levels or decode.levels([Path(path)])
    return Preprocess(planes[0].size[::-1], (0.0,) * 3, (1.0,) * 3, levels=levels).pixels(planes)


def as_viewed(made):
    """pydicom scales a window to the range that the stored bits have."""
    lowest = -(2 ** (made.BitsStored - 1)) * made.PixelRepresentation
    low, high = apply_modality_lut(np.array([lowest, lowest + 2**made.BitsStored - 1]), made)
    shown = (apply_voi_lut(apply_modality_lut(made.pixel_array, made), made) - low) / (high - low)
    return 1 - shown if made.PhotometricInterpretation == "MONOCHROME1" else shown


@given(
    st.sampled_from(["MONOCHROME1", "MONOCHROME2"]),
    st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
    st.booleans(),
    st.sampled_from([0.5, 1, 2]),
    st.integers(-1024, 100),
    st.integers(-500, 2000),
    st.integers(2, 3000),
)
def test_rescale_window_and_inversion_equal_pydicoms(kind, function, is_signed, slope, intercept, centre, width):
    tags = {"RescaleSlope": slope, "RescaleIntercept": intercept, "VOILUTFunction": function}
    pixels = RAMP.astype(np.int16) - 2048 if is_signed else RAMP
    made = write("a.dcm", pixels, kind, WindowCenter=[centre, 7], WindowWidth=[width, 9], **tags)
    assert np.abs(seen("a.dcm")[0] - as_viewed(made)).max() < 3e-4


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_lookup_tables_equal_pydicoms(kind):
    def table(values, first):
        return [item(LUTDescriptor=[len(values), first, 16], LUTData=values.astype("<u2").tobytes())]

    tables = {
        "ModalityLUTSequence": table(np.arange(4096) // 2, 0),
        "VOILUTSequence": table(np.arange(900) ** 1.6, 300),
    }
    write("a.dcm", kind=kind, WindowCenter=5, WindowWidth=9, **tables)
    made = pydicom.dcmread("a.dcm")
    expected = apply_voi_lut(apply_modality_lut(made.pixel_array, made), made) / 65535
    close(seen("a.dcm")[0], 1 - expected if kind == "MONOCHROME1" else expected)


def test_levels_are_in_hounsfield_units_and_come_before_the_window():
    write("a.dcm", RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=40, WindowWidth=80)
    close(seen("a.dcm", (-1000, 400))[0], ((RAMP - 1024.0 + 1000) / 1400).clip(0, 1))
    close(seen("a.dcm", "minmax")[0], RAMP / 4095)


def test_monochrome1_with_no_window_is_inverted():
    write("a.dcm", kind="MONOCHROME1")
    close(seen("a.dcm")[0], 1 - RAMP / 4095)


@pytest.mark.parametrize("name", ["", "_RLE", "_bigendian", "_implicit", "_jp2klossless", "_jpeg_ls_lossless"])
def test_every_encoding_of_one_scan_gives_the_same(name):
    close(seen(BUNDLED / f"MR_small{name}.dcm")[0], as_viewed(pydicom.dcmread(BUNDLED / "MR_small.dcm")))


@pytest.mark.parametrize(
    "name", ["SC_rgb_jpeg_gdcm", "SC_rgb_jpeg_dcmtk", "SC_ybr_full_422_uncompressed", "SC_rgb_rle_16bit"]
)
def test_colour_comes_as_rgb(name):
    bars = pydicom.dcmread(BUNDLED / "SC_rgb_rle.dcm").pixel_array.transpose(2, 0, 1) / 255
    assert np.abs(seen(BUNDLED / f"{name}.dcm") - bars).mean() < 0.01


def test_a_palette_is_applied():
    made = pydicom.dcmread(BUNDLED / "examples_palette.dcm")
    close(seen(made.filename), apply_color_lut(made.pixel_array, made).transpose(2, 0, 1) / 65535, 0.005)


def test_each_frame_is_an_image_with_its_own_rescale():
    own = [item(PixelValueTransformationSequence=[item(RescaleSlope=n, RescaleIntercept=0)]) for n in (1, 2, 3)]
    shared = [item(FrameVOILUTSequence=[item(WindowCenter=2048, WindowWidth=4096)])]
    frames = np.stack([RAMP, RAMP.T, RAMP[::-1]])
    write("set/a/cine.dcm", frames, PerFrameFunctionalGroupsSequence=own, SharedFunctionalGroupsSequence=shared)
    write("set/b/still.dcm")
    listed = attnscope.list_images("set")
    assert [(Path(x.path).name, x.target) for x in listed] == [
        *((f"cine.dcm#{n}", "a") for n in (1, 2, 3)),
        ("still.dcm", "b"),
    ]
    assert len({x.group for x in listed.samples[:3]} - {""}) == 1
    for n, sample in enumerate(listed.samples[:3]):
        close(seen(sample.path)[0], (frames[n] * (n + 1.0) / 4095).clip(0, 1))
    assert len(set(attnscope.capture(resnet(num_classes=2), "set", size=32).ids)) == 4
    with pytest.raises(InputError, match=r"3 frames.*cine\.dcm#1"):
        attnscope.capture(resnet(), ["set/a/cine.dcm"], size=32)


def test_files_with_no_suffix_in_folders_lists_and_masks():
    names = ["IM0001", "1.2.840.7", "1.2.840.8", "x.dcm"]
    Path("masks").mkdir()
    for n, name in enumerate(names):
        write(f"set/{name}")
        Image.fromarray(512 * (n + 1) > RAMP).save(f"masks/{name.removesuffix('.dcm')}.png")
    shutil.copy(BUNDLED / "dicomdirtests" / "DICOMDIR", "set")
    Path("set/LICENSE").write_text("free")
    assert {Path(name).name for name in attnscope.list_images("set").skipped} == {"DICOMDIR", "LICENSE"}
    Path("list.csv").write_text("file,label\n" + "".join(f"set/{name},{n % 2}\n" for n, name in enumerate(names)))
    found = attnscope.capture(resnet(num_classes=2), "list.csv", size=32, masks="masks")
    assert [Path(file).name for file in found.files] == names
    close([np.mean(pictures.decode(mask)) / 255 for mask in found.arrays["masks"]], np.arange(1, 5) / 8)


def test_a_mask_may_be_dicom():
    write("set/images/a.dcm")
    write("set/masks/a.dcm", (RAMP < 1024).astype(np.uint8), bits=8)
    close(attnscope.capture(resnet(), "set", size=32).metrics["gradcam.mask_area"], [0.25], 0.01)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("rtplan", "no image"), ("MR_truncated", "pixels are damaged"), ("image_dfl", "deflated"), ("no_meta", "not an")],
)
def test_what_cannot_be_read_says_why(name, cause):
    with pytest.raises(InputError, match=cause):
        decode.read(BUNDLED / f"{name}.dcm")


@pytest.mark.parametrize("tags", [{"Rows": 60_000, "Columns": 60_000}, {"NumberOfFrames": 2_000_000_000}])
def test_the_limits_are_checked_on_the_header(tags):
    (made := write("a.dcm")).update(tags)
    made.save_as("a.dcm", enforce_file_format=True)
    with pytest.raises(InputError, match="past the limit"):
        attnscope.capture(resnet(), "a.dcm", size=32)


def test_without_pydicom_the_extra_is_named(monkeypatch):
    write("a.dcm")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"attnscope\[dicom\]"):
        attnscope.capture(resnet(), "a.dcm", size=32)


@given(st.integers(132, 700), st.sampled_from([b"Quillfeather", b"\xff\xff", b"\0"]))
def test_a_damaged_file_is_read_or_refused_without_being_quoted(position, noise):
    write("a.dcm", WindowCenter="2000.000000000", WindowWidth="4000.000000000")
    data = Path("a.dcm").read_bytes()
    Path(f"{position}.dcm").write_bytes(data[:position] + noise + data[position + len(noise) :])
    try:
        decode.read(Path(f"{position}.dcm"))
    except InputError as error:
        assert "Quill" not in str(error)


def scans():
    """Two classes that differ only within the files' window, which differs from file to file."""
    noise = np.random.default_rng(0)
    for split, count in (("train", 4), ("val", 2)):
        for label, share in (("dark", 0.3), ("light", 0.7)):
            for n in range(count):
                low = int(noise.integers(200, 3000))
                pixels = (low + 200 * share + noise.normal(0, 10, (32, 32))).astype(np.uint16)
                pixels[0, :2] = 0, noise.integers(3300, 4096)
                write(f"set/{split}/{label}/{n}.dcm", pixels, WindowCenter=low + 100, WindowWidth=200)


def test_the_search_tells_a_fixed_window_from_the_files_own():
    for label, value in enumerate((1000, 1130)):
        for n in range(8):
            pixels = np.full((32, 32), value + n, np.uint16)
            pixels[0, :2] = 0, 1200 + 350 * n
            write(
                f"set/{label}/{n}.dcm", pixels, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=0, WindowWidth=9e3
            )
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 2))
    values = {"0.weight": [[[[1.0]]]], "3.weight": [[-20.0], [20.0]], "3.bias": [10.0, -10.0]}
    model.load_state_dict({name: torch.tensor(value) for name, value in values.items()})
    found = attnscope.capture(model, "set", size=32, mean=[0], std=[1])
    assert found.info.preprocess.levels in ((-160, 240), (0, 80))
    assert found.metrics["correct"].all()


def test_no_patient_tag_reaches_a_run_a_report_or_a_message(cli):
    scans()
    made = write("set/train/dark/broken.dcm", WindowCenter="1.000000000000", WindowWidth=9)
    Path("set/train/dark/broken.dcm").write_bytes(
        Path("set/train/dark/broken.dcm").read_bytes().replace(b"1.000000000000", str(made.PatientName)[:14].encode())
    )
    Path("out").mkdir()
    printed = ""
    for command in (
        "train set --model resnet-mini --epochs 1 --size 16 --probes 2 --out out/trained",
        "capture out/trained set/val --out out/captured --levels window",
        "audit set --json --out out/split.csv",
        "report out/captured --out out/report.html",
    ):
        status, text = cli(*command.split())
        assert status == 0, text
        printed += text + cli.notices
    assert "header is damaged" in printed
    assert attnscope.load_model("out/trained").preprocess.levels == "window"
    stored = [printed.encode(), *(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())]
    for path in Path("out").rglob("*.h5"):
        with h5py.File(path) as file:  # which may be compressed
            file.visititems(
                lambda _, x: stored.append(repr(np.asarray(x).tolist()).encode()) if hasattr(x, "dtype") else None
            )
    secrets = [part.encode() for value in PATIENT.values() for part in value.split("^")]
    assert all(secret in Path("set/val/dark/0.dcm").read_bytes() for secret in secrets)
    assert not [secret for secret in secrets for data in stored if secret in data]


def test_twelve_inverted_bits_in_sixteen_fill_the_range():
    write("scan.dcm", kind="MONOCHROME1", bits=16)
    close(np.reshape(seen("scan.dcm"), (-1, 16, 16))[0], 1 - RAMP / 4095)
