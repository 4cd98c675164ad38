"""The cases of `user-cases` that `sgp predict` reads."""

import json

import numpy as np
import pytest

from sgp.apps.predict.inputs import find_inputs
from sgp.apps.predict.video import read_frames
from sgp.data.external.box_files import BoxFile
from sgp.data.images import load_image
from sgp.graph import Vocabulary
from tests.prediction.lines import read

VOCABULARY = Vocabulary.of(["book", "desk", "lamp"], ["on"])


@pytest.fixture
def cases(samples):
    return samples / "user-cases"


@pytest.mark.parametrize(
    ("name", "boxes"),
    [
        ("boxes-coco-annotations", "instances_default.json"),
        ("boxes-label-studio", "export.json"),
        ("boxes-yolo-polygons", "labels"),
        ("boxes-yolo-track-ids", "labels"),
    ],
)
def test_other_tools_boxes(name, boxes, cases):
    [found] = find_inputs(cases / name / "photos", BoxFile(cases / name / boxes), VOCABULARY)
    assert (found.file, found.given.labels.tolist()) == ("7.png", [2, 1, 0])
    assert found.given.boxes.tolist() == [[20, 10, 60, 50], [10, 50, 150, 100], [100, 30, 140, 50]]


@pytest.mark.parametrize("file", ["video-mirrored/media/mirror.mp4", "video-wide-pixels/media/wide.mp4"])
def test_a_video_is_as_a_player_shows_it(file, cases):
    pixels = np.asarray(next(read_frames(cases / file, 1)).image).astype(int)
    y, x = np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)  # the red disc
    assert pixels.shape == (64, 96, 3)
    assert (x.mean(), y.mean(), np.ptp(x)) == pytest.approx((16, 16, np.ptp(y)), abs=2)


def test_a_12_bit_image_is_visible(cases):
    pixels = np.asarray(load_image(cases / "image-12-bit/media/sensor.png", upright=True))
    assert (pixels.min() // 16, pixels.max() // 16) == (4, 11)


def test_a_phones_sidecar_is_no_failure(cases, predict, out):
    assert "shot.AAE" in predict(images=cases / "phone-sidecar/media").err
    assert [record["file"] for record in read(out / "graphs.jsonl")] == ["shot.JPG"]


def test_a_data_sets_folder_gives_its_images_and_its_annotations_give_their_boxes(samples):
    folder = samples / "diagrams/test"
    files = sorted(path.name for path in folder.glob("*.jpg"))
    assert [each.file for each in find_inputs(folder, None, VOCABULARY)] == files
    content = json.loads((folder / "_annotations.coco.json").read_text())
    vocabulary = Vocabulary.of([category["name"] for category in content["categories"]], [])
    given = find_inputs(folder, BoxFile(folder / "_annotations.coco.json"), vocabulary)
    assert (len(given), sum(len(each.given.boxes) for each in given)) == (len(files), len(content["annotations"]))
