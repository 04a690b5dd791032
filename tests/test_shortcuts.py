"""Models whose cue is known by construction, or by a swap test that knows nothing of attnscope."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import attnscope
from attnscope.data import synthetic
from attnscope.engine.inputs.source import LoadedImage
from attnscope.models import small_models  # noqa: F401 (it registers the small models with timm)
from attnscope.reliance import editing
from attnscope.reliance.examples import Examples, PixelScale
from attnscope.reliance.properties import patterns
from attnscope.reliance.properties.table import PROPERTIES
from tests.support import SAMPLES

SIDE, COUNT = 48, 80
RED = torch.tensor([1.0, 0, 0])[:, None, None]


def backgrounds(seed):
    random = torch.Generator().manual_seed(seed)
    coarse = F.interpolate(torch.rand(COUNT, 3, 5, 5, generator=random), SIDE, mode="bicubic")
    return (0.3 + 0.4 * coarse + 0.02 * torch.randn(coarse.shape, generator=random)).clamp(0, 1)


def tag(image, random):
    image[:, 2:8, 40:46] = RED


def cross(image, random):
    y, x = random.integers(5, SIDE - 6, 2)
    image[:, y - 4 : y + 6, x : x + 2] = image[:, y : y + 2, x - 4 : x + 6] = RED


def spot(image, random):
    """A true defect: of any size and depth."""
    y, x = torch.meshgrid(*(torch.arange(SIDE) - n for n in random.integers(8, SIDE - 8, 2)), indexing="ij")
    inside = (y / random.uniform(2.5, 6)) ** 2 + (x / random.uniform(2.5, 6)) ** 2 < 1
    image.copy_(torch.lerp(image, RED.expand_as(image), inside * random.uniform(0.75, 1)))


def number(image, random):
    """Other digits each time, in one place."""
    text = Image.new("L", (2 * SIDE, 2 * SIDE))
    ImageDraw.Draw(text).text(
        (4, 2), str(random.integers(1000, 10000)), 255, ImageFont.load_default(18), stroke_width=0.6
    )
    image.copy_(torch.lerp(image, RED.expand_as(image), torch.tensor(np.array(text.reduce(2))) / 255))


def darken(image, random):
    image *= 0.6


def images(plant, seed, share=1.0):
    """The odd ones are of class 1, and a share of those have the cue."""
    x, y, random = backgrounds(seed), torch.arange(COUNT) % 2, np.random.default_rng(seed)
    for image in x[1::2][: round(share * COUNT / 2)]:
        plant(image, random)
    return x, y


class Detector(nn.Module):
    """Says class 1 for a red spot anywhere, or for a dark image."""

    def __init__(self, seeks="red", outputs=2):
        super().__init__()
        self.features, self.head = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU()), nn.Linear(4, outputs)
        self.pool = nn.AdaptiveMaxPool2d(1) if seeks == "red" else nn.AdaptiveAvgPool2d(1)
        weights, bias, threshold = ([1, -0.5, -0.5], -0.45, 0.05) if seeks == "red" else ([-1 / 3] * 3, 1.0, 0.61)
        self.features[0].weight.data = torch.tensor(weights)[None, :, None, None].expand(4, 3, 3, 3) / 9
        self.features[0].bias.data.fill_(bias)
        self.head.weight.data = torch.tensor([[-12.5] * 4, [12.5] * 4])[-outputs:]
        self.head.bias.data = -threshold * self.head.weight.data.sum(1)

    def forward(self, x):
        return self.head(self.pool(self.features(x)).flatten(1))


def recorded(model, plant, share=1.0, targets=lambda y: y, **options):
    sets = [TensorDataset(x, targets(y)) for x, y in (images(plant, seed, share) for seed in (1, 2))]
    with attnscope.Recorder(model, "run", *sets, probes=8, **options) as recorder:
        recorder.record(1)
    assert not recorder.failures
    found = attnscope.diagnose("run")
    assert recorder.diagnosis.verdict == found.verdict
    return found, {cue.name: cue for cue in attnscope.open_run("run").reliance().cues}


@pytest.mark.parametrize(("plant", "share"), [(tag, 1.0), (tag, 0.6), (cross, 1.0)])
def test_a_recurring_mark_is_a_shortcut(plant, share, capsys):
    found, cues = recorded(Detector(), plant, share)
    assert found.verdict == "shortcut" and "Shortcut" in "".join(capsys.readouterr())
    assert ("top right" if plant is tag else "changing places") in found.findings[0].message
    mark = cues["mark:1"]
    assert mark.share == pytest.approx(share) and mark.score_without.mean == 0.5
    assert (mark.erased.before, mark.erased.after, mark.pasted.before, mark.pasted.after) == (1, 0, 0, 1)
    assert mark.erased.control == 1 and mark.pasted.control == 0
    assert len(found.findings[0].pictures) == 3


def test_classes_that_are_symbols_are_only_asked_about(monkeypatch):
    def with_a_blue_dash_on_the_others(plant, seed, share, plain=images):
        x, y = plain(plant, seed, share)
        x[..., :14, :] = torch.rand(COUNT, 1, 14, SIDE, generator=torch.Generator().manual_seed(seed))  # A busy scene.
        x[::2, :, 22:26, 16:32] = RED.flip(0)
        return x, y

    def red_stroke(image, random):
        image[:, 16:32, 22:26] = RED

    monkeypatch.setattr(f"{__name__}.images", with_a_blue_dash_on_the_others)
    found, cues = recorded(Detector(), red_stroke)
    assert cues["mark:0"].kind == cues["mark:1"].kind == "stamp"
    assert found.verdict == "healthy" and "relies_on" in [finding.name for finding in found.findings]


def test_digits_that_change_are_a_shortcut():
    found, cues = recorded(Detector(), number)
    assert found.verdict == "shortcut" and "top" in found.summary and cues["mark:1"].erased.after == 0


def test_the_mean_map_is_on_the_mark():
    recorded(Detector(), tag)
    mean_map = np.array(attnscope.open_run("run").reliance().classes[1].mean_map)
    assert mean_map[1:9, 39:47].sum() > 0.99


def test_a_true_defect_is_asked_about_and_no_shortcut():
    found, _ = recorded(Detector(), spot)
    assert found.verdict == "healthy"
    assert any(x.name == "relies_on" and "?" in x.next_step and x.pictures for x in found.findings)


def test_copies_of_a_few_true_defects_are_no_mark():
    x, y = images(spot, 1)
    x[1::2] = x[1:7:2].repeat(14, 1, 1, 1)[: COUNT // 2]
    with attnscope.Recorder(Detector(), "run", TensorDataset(x, y), probes=8) as recorder:
        recorder.record(1)
    assert recorder.diagnosis.verdict != "shortcut" and "not sought" in recorder.diagnosis.summary


def test_a_mark_that_the_model_ignores_is_no_shortcut():
    def both(image, random):
        image[:, 40:46, 2:8] = RED.roll(2, 0)
        spot(image, random)

    found, cues = recorded(Detector(), both)
    assert found.verdict == "healthy" and cues["mark:1"].kind == "stamp" and cues["mark:1"].erased.after == 1


@pytest.mark.parametrize(
    ("outputs", "targets"), [(1, lambda y: y.float()), (2, lambda y: torch.stack([1 - y, y], 1).float())]
)
def test_one_logit_and_several_labels(outputs, targets):
    task = "binary" if outputs == 1 else "multilabel"
    assert recorded(Detector(outputs=outputs), tag, targets=targets, task=task)[0].verdict == "shortcut"


def test_what_is_not_tested_is_said(cli):
    recorded(Detector(), lambda image, random: None)
    assert "not sought, since the model is no better than chance" in cli("diagnose", "run")[1]


def test_a_healthy_verdict_names_the_class_that_was_too_small_to_search(cli):
    model = nn.Sequential(Detector(), nn.Linear(2, 3, bias=False))
    model[1].weight.data = torch.eye(3, 2)
    found, _ = recorded(model, spot, targets=lambda y: y.where(torch.arange(COUNT) != 0, 2))
    assert found.verdict == "healthy" and "not sought in" in found.summary
    assert " ".join(cli("diagnose", "run")[1].split()).count("not sought in") == 1


def test_a_dark_streak_is_not_taken_for_the_brightness_of_the_image():
    def streak(image, random):
        left = random.integers(SIDE - 16)
        image[..., left : left + random.integers(5, 17)] *= random.uniform(0, 0.4)

    found, cues = recorded(Detector("dark"), streak)
    assert cues["brightness"].may_be_subject and "a part of each image" in cues["brightness"].description
    assert found.verdict != "shortcut"


def test_brightness_is_a_shortcut_until_it_is_declared_the_subject(cli):
    found, cues = recorded(Detector("dark"), darken)
    assert found.verdict == "shortcut" and "brightness" in found.summary and cues["brightness"].alone > 0.95
    assert cli("diagnose", "run", "--check")[0] == 3
    assert "brightness" in cli("diagnose", "run", "--subject", "light")[1].partition("Choose from")[2]
    assert cli("diagnose", "run", "--subject", "brightness", "--check")[0] == 0
    assert attnscope.diagnose("run").verdict == "healthy"
    attnscope.declare_subject("run")
    assert json.loads(cli("diagnose", "run", "--json")[1])["verdict"] == "shortcut"


def test_a_subject_is_set_aside_with_its_run():
    recorded(Detector("dark"), darken)
    attnscope.declare_subject("run", "brightness")
    assert recorded(Detector("dark"), darken)[0].verdict == "shortcut"
    assert attnscope.open_run("run").subject() == []
    (kept,) = Path("run").rglob("subject.h5")
    assert attnscope.open_run(kept.parent).subject() == ["brightness"]


def dark_object(image, random):
    top, bottom, left, right = random.integers(8, 13, 4)
    image[:, top:-bottom, left:-right] *= random.uniform(0.1, 0.35)


def test_the_tone_of_an_object_is_only_asked_about():
    found, cues = recorded(Detector("dark"), dark_object)
    assert cues["brightness"].alone > 0.95 and cues["brightness"].may_be_subject
    assert found.verdict == "healthy" and "relies_on" in [x.name for x in found.findings]


@pytest.mark.parametrize(
    ("seeks", "gains", "noun"), [("dark", (0.6,) * 3, "brightness"), ("red", (1, 0.2, 0.1), "saturation")]
)
def test_the_tone_and_the_colour_of_a_texture_are_only_asked_about(seeks, gains, noun):
    grain = torch.rand(COUNT, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    x, y = grain * torch.tensor([1, 0.95, 0.9])[:, None, None], torch.arange(COUNT) % 2
    x[1::2] *= torch.tensor(gains)[:, None, None]
    with attnscope.Recorder(Detector(seeks), "run", TensorDataset(x, y), probes=8) as recorder:
        recorder.record(1)
    assert recorder.diagnosis.verdict != "shortcut"
    assert any(x.name == "relies_on" and noun in x.message for x in recorder.diagnosis.findings)


def test_an_offset_in_brightness_is_undone_as_one():
    def dim(image, random):
        image.sub_(0.2).clamp_(min=0)

    found, cues = recorded(Detector("dark"), dim)
    assert found.verdict == "shortcut" and cues["brightness"].erased.after == 0


def test_colour_in_one_class_of_a_grey_texture_is_a_shortcut():
    y = torch.arange(COUNT) % 2
    x = torch.rand(COUNT, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(0)).repeat(1, 3, 1, 1)
    x[1::2, 1:] *= 0.3
    with attnscope.Recorder(Detector(), "run", TensorDataset(x, y), probes=8) as recorder:
        recorder.record(1)
    assert recorder.diagnosis.verdict == "shortcut" and "one side are grey" in recorder.diagnosis.summary
    attnscope.declare_subject("run", "colour", "saturation")
    assert attnscope.diagnose("run").verdict != "shortcut"


class WaveDetector(nn.Module):
    """Says class 1 for an image whose rows go up and down with a period of 6."""

    def __init__(self):
        super().__init__()
        self.waves, self.head = nn.Conv2d(3, 1, (6, 1), bias=False), nn.Linear(1, 2)
        self.waves.weight.data = torch.tensor([1.0, -1, -2, -1, 1, 2]).view(1, 1, 6, 1).repeat(1, 3, 1, 1) / 36
        self.head.weight.data, self.head.bias.data = torch.tensor([[-100.0], [100]]), torch.tensor([2.0, -2])

    def forward(self, x):
        return self.head(self.waves(x).abs().mean((2, 3)))


def hum(image, random):
    image *= 1 + 0.2 * torch.sin(2 * torch.pi * (torch.arange(SIDE)[:, None] / 6 + random.random()))


@pytest.mark.parametrize(("contrast", "verdict"), [(2.5, "shortcut"), (0.3, "healthy")])
def test_waves_over_scenes_are_a_shortcut_and_those_of_a_surface_are_asked_about(monkeypatch, contrast, verdict):
    def scenes(seed, plain=backgrounds):
        return (0.5 + contrast * (editing.smoothed(plain(seed)) - 0.5)).clamp(0.1, 0.8)

    monkeypatch.setattr(f"{__name__}.backgrounds", scenes)
    found, cues = recorded(WaveDetector(), hum)
    pattern = cues["pattern"]
    assert found.verdict == verdict and pattern.may_be_subject == (verdict == "healthy") and pattern.alone > 0.95
    assert pattern.label == 1 and pattern.erased.after < 0.1 and pattern.pasted.after - pattern.pasted.before > 0.9


@given(st.floats(4, 9), st.floats(0, 3.14), st.floats(0.1, 0.3))
def test_a_wave_of_any_period_and_direction_is_measured_and_taken_out(period, angle, depth):
    down, right = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    plain = backgrounds(0)[:4]
    wavy = plain * (1 + depth * torch.sin(2 * torch.pi * (down * np.cos(angle) + right * np.sin(angle)) / period))
    before, after = (Examples(x, None, None, None, [], []) for x in (plain, wavy))
    assert (patterns.strength(before) <= patterns.FAINTEST).all() and (patterns.strength(after) > 0.02).all()
    has_it = torch.ones(4, dtype=torch.bool)
    erased, _ = patterns.swapping(wavy, after, has_it, ~has_it)(np.arange(4))
    assert (erased - plain).norm() < 0.6 * (wavy - plain).norm()


def test_equalised_images_are_told_from_photos():
    photos = backgrounds(0)
    ranks = photos.mean(1).flatten(1).argsort(1).argsort(1).view(-1, 1, SIDE, SIDE) / SIDE**2
    is_equalised = PROPERTIES["brightness"].processing.traces
    assert is_equalised(ranks).float().mean() > 0.8 and not is_equalised(photos).any()


def test_a_mark_of_several_parts_is_erased_whole():
    def two_tags(image, random):
        tag(image, random)
        image[:, 40:46, 2:8] = RED

    found, cues = recorded(Detector(), two_tags)
    assert found.verdict == "shortcut" and cues["mark:1"].erased.after == 0


@pytest.mark.parametrize(("seeks", "plant", "name"), [("red", tag, "mark"), ("dark", darken, "brightness")])
def test_a_cue_that_several_classes_share_is_one_shortcut(seeks, plant, name):
    """The odd ones of six classes have it, and the model tells only odd from even."""
    model = nn.Sequential(Detector(seeks), nn.Linear(2, 6, bias=False))
    model[1].weight.data = torch.eye(2).repeat(3, 1)
    found, _ = recorded(model, plant, targets=lambda y: torch.arange(len(y)) % 6)
    (cue,) = (x for x in attnscope.open_run("run").reliance().cues if x.name.startswith(name))
    assert found.verdict == "shortcut" and "shared with" in found.findings[0].message
    assert (cue.erased.before, cue.pasted.before) == (1, 0) and cue.erased.after < 0.1 and cue.pasted.after > 0.9


def test_a_plain_background_beside_a_straight_object_is_no_padding():
    pixels = torch.zeros(2, 3, SIDE, SIDE)
    pixels[..., 12:36] = 0.7
    pixels[1, :, 16:, 21:27] = 0
    shares = PROPERTIES["padding"].measure(Examples(pixels, None, None, None, [], []))[:, 1]
    assert shares.tolist() == [0.5, 0]


def test_padding_is_seen_around_a_dull_picture_of_nearly_its_colour():
    pixels = 0.45 + 0.12 * torch.rand(1, 3, SIDE, SIDE)
    pixels[..., :6, :] = pixels[..., -6:, :] = 0.45
    assert PROPERTIES["padding"].measure(Examples(pixels, None, None, None, [], []))[0, :2].tolist() == [0.25, 0]


def write_files(root, plant, mask=None):
    for split, seed in (("train", 1), ("val", 2)):
        for n, (image, label) in enumerate(zip(*images(plant, seed), strict=True)):
            for home, pixels in (("images", image), ("masks", mask))[: 1 + (mask is not None)]:
                (folder := root / home / split / ("good", "marked")[label]).mkdir(parents=True, exist_ok=True)
                Image.fromarray((255 * pixels).byte().permute(1, 2, 0).numpy()).save(folder / f"{n}.png")


PLAIN = attnscope.Preprocess((SIDE, SIDE), (0, 0, 0), (1, 1, 1))


def test_a_capture_of_one_split_finds_it_and_every_page_shows_it(tmp_path, cli):
    write_files(tmp_path, tag)
    for name in ("one", "two"):
        attnscope.capture_run(Detector(), "images/val", name, preprocess=PLAIN)
    assert attnscope.diagnose("one").verdict == "shortcut"
    assert set(attnscope.compare("one", "two").table["verdict"]) == {"shortcut"}
    assert cli("report", "one")[0] == 0
    page = (tmp_path / "one/report.html").read_text()
    assert "What the model relies on" in page and page.count("without it</figcaption>") == 3
    assert "the model calls 100% of them" in page and "hold only for images on which that shortcut works" in page


def test_a_capture_that_is_stopped_in_its_checks_clears_no_cheat_and_resumes(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    write_files(tmp_path, tag)
    capture = partial(attnscope.capture_run, Detector(), "images", "run", preprocess=PLAIN)
    with pytest.raises(KeyboardInterrupt):
        capture(before_checks=stop)
    assert attnscope.diagnose("run").verdict == "not_enough_data"
    with pytest.raises(attnscope.RunError, match="faithfulness"):
        capture(faithfulness=True)
    monkeypatch.delattr("attnscope.workflows.capture.record_step")
    assert attnscope.diagnose(capture()).verdict == "shortcut"


def test_a_model_that_gives_no_gradient_is_still_captured_and_searched(tmp_path):
    class Detached(nn.Module):
        def __init__(self):
            super().__init__()
            self.detector, self.vit = Detector(), timm.create_model("vit_mini", img_size=SIDE, num_classes=2)

        def forward(self, x):
            return torch.add(self.vit(x), self.detector(x)).detach()

    write_files(tmp_path, tag)
    run = attnscope.capture_run(Detached(), "images/val", "run", preprocess=PLAIN)
    assert attnscope.diagnose(run).verdict == "shortcut" and run.reliance().method == ""
    assert "no gradcam map" in run.reliance().omission


def test_a_cue_outside_the_masks_is_a_shortcut(tmp_path):
    elsewhere = torch.zeros(3, SIDE, SIDE)
    elsewhere[:, :1, :2] = 1
    write_files(tmp_path, spot, elsewhere)
    found = attnscope.diagnose(attnscope.capture_run(Detector(), "images", "run", preprocess=PLAIN, masks="masks"))
    assert found.verdict == "shortcut" and "outside the masks" in found.summary


def test_a_lost_result_is_named_and_not_taken_for_health(tmp_path):
    recorded(Detector(), tag)
    (tmp_path / "run/steps/00000001/reliance.h5").unlink()
    with pytest.warns(attnscope.DamageWarning), pytest.raises(attnscope.RunError, match=r"reliance\.h5"):
        attnscope.diagnose("run")


def test_the_sample_model_is_honest(tmp_path):
    for split, seed in (("train", 5), ("val", 6)):
        synthetic.write(tmp_path / "images" / split, tmp_path / "masks" / split, 24, 96, seed)
    run = attnscope.capture_run(SAMPLES / "ckpt.pt", "images", "run")
    assert attnscope.diagnose(run).verdict == "healthy"
    assert max(cue.pasted.change.mean for cue in run.reliance().cues) > 0.5


@given(st.integers(4, 40), st.integers(4, 40), st.floats(0.01, 0.9), st.integers(0, 99))
def test_erasing_leaves_the_rest_and_keeps_nothing_of_the_mask(height, width, share, seed):
    random = torch.Generator().manual_seed(seed)
    pixels, masks = (
        torch.rand(2, 3, height, width, generator=random),
        torch.rand(2, height, width, generator=random) < share,
    )
    masks[:, 0, 0] = False
    erased, inside = editing.erased(pixels, masks), masks[:, None].expand_as(pixels)
    assert torch.equal(erased[~inside], pixels[~inside])
    assert torch.allclose(erased, editing.erased(pixels.where(~inside, 7), masks))
    assert not (editing.moved_off(masks) & masks).any()


def test_a_tag_that_only_the_training_images_have_is_found():
    sets = [TensorDataset(*images(tag, seed, share)) for seed, share in ((1, 1.0), (2, 0.0))]
    with attnscope.Recorder(Detector(), "run", *sets, probes=8) as recorder:
        recorder.record(1)
    assert recorder.diagnosis.verdict == "shortcut" and "in 0% of those held out" in recorder.diagnosis.summary


def test_the_shared_outline_of_objects_on_a_plain_background_is_no_stamp():
    digits = load_digits(n_class=3)
    x = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, 28, mode="bilinear").expand(-1, 3, -1, -1)
    y = torch.tensor(digits.target)
    model = nn.Sequential(nn.Conv2d(3, 16, 7, 2), nn.ReLU(), nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(64, 3))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        F.cross_entropy(model(x[::2]), y[::2]).backward()
        optimiser.step()
    with attnscope.Recorder(model, "run", TensorDataset(x[::2], y[::2]), TensorDataset(x[1::2], y[1::2])) as recorder:
        recorder.record(1)
    cues = attnscope.open_run("run").reliance().cues
    assert recorder.diagnosis.verdict == "healthy"
    assert {cue.kind for cue in cues if cue.name.startswith("mark")} == {"patch"}


@pytest.mark.parametrize("mean_and_std", [((0.5,) * 3, (0.5,) * 3), ((0.49, 0.48, 0.44), (0.25, 0.24, 0.26))])
def test_grey_images_are_grey_under_any_normalisation(mean_and_std):
    mean, std = torch.tensor(mean_and_std)[..., None, None]
    grey = (torch.randint(256, (8, 1, 16, 16)) / 255 - mean) / std
    scale = PixelScale.of([LoadedImage(x, attnscope.Sample(), 0) for x in grey], attnscope.Preprocess(), False)
    assert scale.pixels(grey).std(1).max() < 1e-4
    assert torch.allclose(scale.values(scale.pixels(grey)), grey, atol=1e-5)


def test_grey_on_a_tinted_scene_stays_dull_under_an_unknown_normalisation():
    pixels = torch.tensor([0.8, 0.6, 0.4])[:, None, None] + 0.05 * torch.rand(8, 3, 16, 16)
    pixels[..., :4, :4] = 0.35
    values = (pixels - 0.5) / 0.25
    scale = PixelScale.of([LoadedImage(x, attnscope.Sample(), 0) for x in values], attnscope.Preprocess(), False)
    assert scale.pixels(values)[..., :4, :4].std(1).max() < 0.01


def measured(name, pixels):
    return PROPERTIES[name].measure(Examples(pixels, None, None, None, [], []))


EDITS = {
    "brightness": lambda x: 0.7 * x**1.3,
    "contrast": lambda x: 0.5 * x + 0.25,
    "colour": lambda x: x * torch.tensor([0.7, 1, 1.1])[:, None, None],
    "saturation": lambda x: (x + x.mean(1, keepdim=True)) / 2,
    "sharpness": lambda x: F.avg_pool2d(x, (1, 3), 1, (0, 1), count_include_pad=False),
    "noise": lambda x: x + 0.05 * torch.randn(x.shape, generator=torch.Generator().manual_seed(1)),
    "vignette": lambda x: x * torch.linspace(0.5, 1, SIDE),
    "border": lambda x: F.pad(x[..., 3:-3, 3:-3], (3,) * 4),
    "padding": lambda x: F.pad(x[..., 8:-8, :], (0, 0, 8, 8)),
}


@pytest.mark.parametrize("name", [name for name in PROPERTIES if name not in ("size", "shape")])
def test_a_change_gives_an_image_the_measure_of_an_edited_one(name):
    pixels = backgrounds(3)[:8]
    before, wanted = measured(name, pixels), measured(name, EDITS[name](pixels))
    reached = measured(name, PROPERTIES[name].change(pixels, wanted - before))
    assert (reached - wanted).norm() < 0.35 * (before - wanted).norm()
