import re
from pathlib import Path

from tests.commands import sgp
from tests.data.sources import STORE, preprocess, write_coco

REPORT = STORE.with_suffix(".report.html")


def test_the_report_has_samples_counts_and_frequencies_and_text_stays_text():
    root = write_coco(labels=("<script>", 'a"b', "$x^$"))
    for path in Path("own/train").glob("*.jpg"):
        path.write_bytes(path.read_bytes()[:1000])  # the header is whole, so only drawing finds the fault
    assert str(REPORT) in sgp("preprocess", "data=coco", f"data.root={root}", f"data.store={STORE}").out
    page = REPORT.read_text(encoding="utf-8")
    assert page.count('<img src="data:image/') == 4  # and none augmented, since no training image can be read
    assert "cannot be read as an image" in page
    assert "<script>" not in page
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "&lt;script&gt; 7 1 2" in text
    assert "relations 14 2 4" in text
    assert "The val split was cut from train" in text

    preprocess("coco", root)
    assert not REPORT.exists()  # it described the store that was replaced


def test_the_report_shows_the_training_samples_augmented():
    sgp("preprocess", "data=shapes", "data.train=1", "data.val=0", "data.test=0", f"data.store={STORE}")
    plain, augmented = re.findall(r'<img src="([^"]*)"', REPORT.read_text(encoding="utf-8"))
    assert plain != augmented and ", augmented</figcaption>" in REPORT.read_text(encoding="utf-8")


def test_a_users_own_page_and_another_stores_report_are_left_alone():
    REPORT.write_text("mine")
    options = "preprocess", "data=shapes", "data.train=1", "data.val=0", "data.test=0"
    assert "store.h5.report.html" in sgp(*options, f"data.store={STORE}").out
    sgp(*options, "data.store=store.h5.old", "report=false")  # its report would be store.h5.report.html too
    assert (REPORT.read_text(), Path("store.h5.report.html").exists()) == ("mine", True)
