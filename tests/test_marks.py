"""Marks that are planted, and parts of the subject that recur as marks do. No model takes part."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from attnscope.reliance import marks
from attnscope.reliance.examples import Examples

DRAWN, SIDE, COUNT = 96, 48, 48


def pen(image):
    return ImageDraw.Draw(image, "RGBA")


def clouds(random):
    return Image.fromarray(random.integers(40, 216, (6, 6, 3), np.uint8)).resize((DRAWN,) * 2, Image.Resampling.BICUBIC)


def light_and_shade(random):
    return clouds(random).getchannel("R").convert("RGB")


def blob_on_black(random):
    image = Image.new("RGB", (DRAWN, DRAWN))
    near, far = random.integers(14, 40, 2).tolist(), random.integers(56, 82, 2).tolist()
    pen(image).ellipse((*near, *far), (int(random.integers(90, 256)),) * 3)
    return image


def glow_on_black(random):
    distance = np.hypot(*(np.mgrid[:DRAWN, :DRAWN] - random.uniform(42, 54, (2, 1, 1))))
    glow = np.exp(-distance / random.uniform(10, 18)) * random.uniform(150, 255, (DRAWN, DRAWN))
    return Image.fromarray(glow.astype(np.uint8)).convert("RGB")


def plate(random, lacks=None, shift=2):
    """With four screws, in a rig."""
    image, (x, y) = Image.new("RGB", (DRAWN, DRAWN), (40, 40, 40)), random.integers(-shift, shift + 1, 2).tolist()
    pen(image).rectangle((8 + x, 8 + y, 88 + x, 88 + y), (150, 150, 160))
    for number, (left, top) in enumerate([(14, 14), (70, 14), (14, 70), (70, 70)]):
        pen(image).ellipse((left + x, top + y, left + x + 12, top + y + 12), "black" if number == lacks else "white")
    return Image.fromarray((np.asarray(image) + random.normal(0, 3, (DRAWN, DRAWN, 3))).clip(0, 255).astype(np.uint8))


def searched(ours, theirs):
    """The mark of the class that `ours` draws."""
    random, labels, sides = np.random.default_rng(0), np.arange(COUNT) % 2, []
    for _ in range(2):
        images = [np.asarray((theirs, ours)[label](random).reduce(DRAWN // SIDE)) for label in labels]
        pixels = torch.tensor(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255
        sides.append(Examples(pixels, labels, np.eye(2)[labels], torch.zeros(COUNT, SIDE, SIDE, dtype=bool), [], []))
    return marks.Search(*sides).find(1, "ours", None)


def planted(scene, plant):
    """The mark, and how much of what was planted in the held-out images its masks cover."""
    changed = []

    def ours(random):
        plain = scene(random)
        plant(image := plain.copy(), random)
        before, after = (np.asarray(x.reduce(DRAWN // SIDE), int) for x in (plain, image))
        changed.append(np.abs(after - before).max(2) > 25)
        return image

    found = searched(ours, scene)
    return found, found.held_out.masks.numpy()[np.stack(changed[COUNT // 2 :])].mean()


def see_through_band(image, random):
    pen(image).rectangle((0, 40, DRAWN, 54), (255, 255, 255, 130))


def moving_line(image, random):
    left = int(random.integers(DRAWN - 4))
    pen(image).rectangle((left, 0, left + 3, DRAWN), "white")


def turned_tick(image, random):
    tick = Image.new("L", (28, 28))
    ImageDraw.Draw(tick).line((4, 14, 11, 22, 22, 5), 255, 4)
    image.paste("magenta", tuple(random.integers(DRAWN - 28, size=2).tolist()), tick.rotate(random.uniform(0, 360)))


def number_by_hand(image, random):
    place, text = random.uniform(0, 9, 2).tolist(), str(random.integers(10, 100))
    pen(image).text(place, text, "black", ImageFont.load_default(20), stroke_width=0.5)


def ring(image, random):
    (x, y), reach = random.integers(18, 78, 2).tolist(), int(random.integers(8, 18))
    pen(image).ellipse((x - reach, y - reach, x + reach, y + reach), outline="red", width=4)


def thumb(image, random):
    top, light = int(random.integers(2, 10)), int(random.integers(180, 256))
    pen(image).rounded_rectangle((int(random.integers(80, 86)), top, DRAWN + 9, top + 14), 7, (light, 150, 120))


def vivid_dot(image, random):
    (x, y), reach = random.uniform(8, 88, 2).tolist(), random.uniform(5, 6.5)
    pen(image).ellipse((x - reach, y - reach, x + reach, y + reach), (255, 0, 200))


def watermark(image, random):
    pen(image).text((6, 36), "DRAFT", (255, 255, 255, 140), ImageFont.load_default(26), stroke_width=0.6)


def tag(image, random):
    pen(image).rectangle((34, 12, 46, 22), "yellow")


@pytest.mark.parametrize(
    ("scene", "plant"),
    [
        (clouds, see_through_band),
        (clouds, moving_line),
        (clouds, turned_tick),
        (clouds, number_by_hand),
        (clouds, ring),
        (light_and_shade, vivid_dot),
        (glow_on_black, thumb),
        (blob_on_black, watermark),
        (blob_on_black, moving_line),
        (plate, tag),
    ],
)
def test_what_is_laid_over_the_images_is_a_stamp(scene, plant):
    found, covered = planted(scene, plant)
    assert found.cue.kind == "stamp" and covered > 0.8


def test_vivid_spots_of_several_sizes_on_an_even_surface_are_no_stamp():
    def paint(random):
        return Image.fromarray(random.normal((120, 150, 175), 3, (DRAWN, DRAWN, 3)).astype(np.uint8))

    assert planted(paint, vivid_dot)[0].cue.kind == "patch"


@pytest.mark.parametrize(
    ("boxes", "place"),
    [
        ([(4, 4, 16, 16)], "at the top left"),
        ([(4, 4, 16, 16), (80, 80, 92, 92)], "at the top left and the bottom right"),
        ([(x, y, x + 10, y + 10) for x in (4, 82) for y in (4, 82)], "in several places"),
        ([(0, 0, 96, 4), (0, 92, 96, 96), (0, 0, 4, 96), (92, 0, 96, 96)], "at the border"),
    ],
)
def test_a_mark_is_said_to_be_where_its_parts_are(boxes, place):
    found, _ = planted(clouds, lambda image, _: [image.paste("white", box) for box in boxes])
    assert found.cue.description == f"a recurring mark, {place}"


def test_a_vivid_ring_whose_colour_changes_with_the_light_is_no_stamp():
    def road_sign(random):
        ring(image := clouds(random), random)
        light = random.uniform(0.6, 1)
        return image.point(lambda level: light * level)

    assert searched(road_sign, clouds).cue.kind == "patch"


def test_a_cap_that_moves_with_its_bottle_is_no_stamp():
    def bottle(random, cap=None):
        image = Image.new("RGB", (DRAWN, DRAWN), (60, 60, 60))
        pen(image).rectangle((30, 32, 66, DRAWN), (140, 165, 165))
        pen(image).rectangle((42, 12, 54, 32), (140, 165, 165))
        pen(image).rectangle((40, 4, 56, 14), cap or (0, 0, 0, 0))
        shift = random.integers(-4, 5, 2).tolist()
        image = image.rotate(random.uniform(-5, 5), Image.Resampling.BILINEAR, translate=shift, fillcolor=(60, 60, 60))
        return Image.fromarray(
            (np.asarray(image) + random.normal(0, 20, (DRAWN, DRAWN, 1))).clip(0, 255).astype(np.uint8)
        )

    assert searched(partial(bottle, cap="blue"), bottle).cue.kind == "patch"


def test_a_thing_at_the_edge_of_unaligned_scenes_is_a_stamp():
    """It changes from image to image, so it is located in only most of them."""
    found, covered = planted(light_and_shade, thumb)
    assert found.cue.kind == "stamp" and covered > 0.5


@settings(max_examples=5, deadline=None)
@given(st.integers(0, 80), st.integers(0, 80), st.integers(8, 16), st.sampled_from(["black", "white", "red", "lime"]))
def test_a_tag_is_a_stamp_wherever_it_keeps_its_place(left, top, side, colour):
    found, covered = planted(clouds, lambda image, _: image.paste(colour, (left, top, left + side, top + side)))
    assert found.cue.kind == "stamp" and covered > 0.95 and found.held_out.masks.float().mean() < 0.15


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("sites", [1, 4])
def test_a_part_that_is_missing_in_a_rig_is_no_stamp(shift, sites):
    found = searched(
        lambda random: plate(random, random.integers(sites), shift), lambda random: plate(random, None, shift)
    )
    assert found.cue.kind == "patch"


@pytest.mark.parametrize("stray", [4, 30])
def test_a_vivid_object_that_stands_in_for_another_is_no_stamp(stray):
    def pill(colour, random):
        image = Image.new("RGB", (DRAWN, DRAWN), (60, 60, 60))
        x, y = (48 + random.integers(-stray, stray + 1, 2)).tolist()
        pen(image).ellipse((x - 12, y - 9, x + 12, y + 9), colour)
        return image

    assert searched(partial(pill, "red"), partial(pill, "white")).cue.kind == "patch"


def test_a_class_that_only_lacks_a_tag_has_no_mark():
    def tagged(random):
        tag(image := clouds(random), random)
        return image

    assert searched(clouds, tagged) is None


def test_forked_cracks_of_many_sizes_and_angles_are_no_stamp():
    def cracked(random):
        image, centre = clouds(random), random.uniform(16, 80, 2)
        for angle in random.uniform(0, 7) + 2.1 * np.arange(3) + random.normal(0, 0.3, 3):
            end = centre + random.uniform(5, 15) * np.array([np.cos(angle), np.sin(angle)])
            pen(image).line((*centre, *end), "black", 3)
        return image

    assert searched(cracked, clouds).cue.kind == "patch"


def test_a_chipped_corner_of_an_even_surface_is_no_stamp():
    def surface(random):
        return Image.fromarray(random.integers(110, 170, (DRAWN, DRAWN), np.uint8)).convert("RGB")

    def chipped(random):
        across, down = random.uniform(10, 26, 2).tolist()
        pen(image := surface(random)).polygon([(0, 0), (across, 0), (0, down)], (30, 30, 30))
        return image

    assert searched(chipped, surface).cue.kind == "patch"


def test_lines_of_many_widths_and_depths_are_no_stamp():
    def streak(image, random):
        left = int(random.integers(DRAWN - 8))
        pen(image).rectangle(
            (left, 0, left + int(random.integers(1, 8)), DRAWN), (0, 0, 0, int(random.integers(70, 220)))
        )

    assert planted(clouds, streak)[0].cue.kind == "patch"
