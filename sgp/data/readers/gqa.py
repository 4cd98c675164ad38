"""GQA's scene graphs (Hudson and Manning, 2019): whole, or cut to the commonest labels and predicates."""

from typing import NotRequired

from pydantic import PositiveInt
from typing_extensions import TypedDict

from sgp.data.preprocess.collector import GraphCollector
from sgp.data.preprocess.image_sizes import measure, named_by_id
from sgp.data.preprocess.json_files import ClassName, Coordinate, Id, Side, stream_members
from sgp.data.preprocess.layouts import split_files
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import Advice, ReaderOptions, Source
from sgp.data.store import Origin
from sgp.settings import UserPath

ADVICE = Advice(
    boxes="In GQA's layout, x and y are a box's top left corner and w and h its size, in pixels",
    relations="In GQA's layout, a relation's `object` is a key of the same image's `objects`",
    no_relations="list each relation under its subject; data.labels and data.predicates may have cut them all",
)


class Relation(TypedDict):
    name: ClassName
    object: Id


class Object(TypedDict):
    name: ClassName
    x: Coordinate
    y: Coordinate
    w: Coordinate
    h: Coordinate
    relations: NotRequired[list[Relation] | None]  # those of which it is the subject


class Scene(TypedDict):
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]
    objects: dict[str, Object]


def read(
    options: ReaderOptions, *, root: UserPath | None, labels: PositiveInt | None, predicates: PositiveInt | None
) -> Source:
    root, files = split_files(root, "*[sS]cene[gG]raphs.json", "train_sceneGraphs.json or val_sceneGraphs.json")
    collector = GraphCollector()
    for split, path in files.items():
        for image_id, scene in stream_members(Scene, path):
            objects = scene["objects"].values()
            positions = {object_id: position for position, object_id in enumerate(scene["objects"])}
            entities = [(o["name"], (o["x"], o["y"], o["x"] + o["w"], o["y"] + o["h"])) for o in objects]
            relations = [
                (subject, positions.get(relation["object"], MISSING_BOX), relation["name"])
                for subject, entity in enumerate(objects)
                for relation in entity.get("relations") or ()
            ]
            collector.add(split, image_id, entities, relations, size=(scene.get("width"), scene.get("height")))

    images = options.images or root
    splits = named_by_id(collector.splits(options.stats, labels, predicates), images)
    splits, found = measure(splits, images, options.stats, upright=False)
    title = "GQA (commonest classes)" if labels or predicates else "GQA"
    return Source(splits, Origin("gqa", title), found, advice=ADVICE, published=True)
