"""`sgp predict resume=true` after the user has changed something."""

import json
from pathlib import Path
from unittest import mock

from tests.prediction.lines import column, line, read, write


def by_file(folder):
    return {record["file"]: record for record in read(folder / "graphs.jsonl")}


def test_replaced_and_deleted_images_lose_their_graphs_and_drawings(predict, image, images, out, tmp_path):
    (images / "sub").mkdir()
    for file in ("kept.png", "replaced.png", "sub/deleted.png"):
        image.save(images / file)
    keys = {"drawings": "svg", "top": 1, "trainer.extraction_batch": 1, "detector.max_boxes": 2}
    predict(**keys)
    before = by_file(out)
    for drawing in out.rglob("*.svg"):
        drawing.write_text("old")

    image.rotate(90).save(images / "replaced.png")
    (images / "sub/deleted.png").unlink()
    (images / "kept.png").touch()
    assert "1 graphs are kept, and 2 removed" in predict(**keys, resume=True).err
    predict(**keys | {"drawings": "none"}, run_dir=tmp_path / "fresh")
    assert by_file(out) == by_file(tmp_path / "fresh") and by_file(out)["replaced.png"] != before["replaced.png"]
    drawings = {path.name: path.read_text() == "old" for path in (out / "drawings").iterdir()}
    assert drawings == {"kept.png.svg": True, "replaced.png.svg": False}
    assert "deleted" not in (out / "index.html").read_text()


def test_only_the_images_whose_boxes_were_edited_are_done_again(predict, image, images, out, tmp_path):
    for file in ("a.png", "b.png"):
        image.save(images / file)
    predict(boxes=write(tmp_path / "boxes.jsonl", [line("a.png"), line("b.png")]))
    edited = write(tmp_path / "boxes.jsonl", [line("a.png", [[1, 2, 30, 40]]), line("b.png")])
    assert "1 graphs are kept, and 1 removed" in predict(boxes=edited, resume=True).err
    assert column(by_file(out)["a.png"], "box") == [[1, 2, 30, 40]] and len(read(out / "graphs.jsonl")) == 2


def test_a_folder_without_a_record_of_its_inputs_is_done_again(predict, image, images, out):
    image.save(images / "a.png")
    predict()
    right = read(out / "graphs.jsonl")
    write(out / "graphs.jsonl", [right[0] | {"relations": []}, right[0] | {"file": "gone.png"}])
    write(out / "prediction.json", [json.loads((out / "prediction.json").read_text()) | {"weights": "named otherwise"}])
    assert "it was made with weights=named otherwise" in predict(resume=True, check=False).error
    (out / ".prediction-inputs.json").unlink()
    predict(resume=True)
    assert read(out / "graphs.jsonl") == right


def test_a_subfolder_that_cannot_be_listed_keeps_its_graphs(predict, image, images, out):
    (images / "locked").mkdir()
    image.save(images / "locked/a.png")
    predict()
    iterdir = Path.iterdir

    def denying(path):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    with mock.patch.object(Path, "iterdir", denying):
        assert predict(resume=True, check=False).status == 1
    assert list(by_file(out)) == ["locked/a.png"]


def test_an_edited_labelling_setup_is_kept(predict, image, images, out):
    image.save(images / "a.png")
    predict(label_studio=True)
    (out / "label_studio.xml").write_text("<View>mine</View>")
    image.save(images / "b.png")
    predict(label_studio=True, resume=True)
    assert (out / "label_studio.xml").read_text() == "<View>mine</View>"
    assert len(json.loads((out / "label_studio.json").read_text())) == 2
