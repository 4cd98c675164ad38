"""The final graphs in other tools' formats. `docs/prediction.md` describes each."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sgp.apps.predict.inputs import Origin
from sgp.files import atomic, write_csv, write_text
from sgp.graph import SceneGraph, Vocabulary

NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
PLACE = ("file", "image_id", "time", "frame")
NODE = ("label", "score", "x1", "y1", "x2", "y2")
EDGE = ("subject_index", "object_index", "subject", "predicate", "object", "score", "triple_score")
COCO_KEYS = ("id", "image_id", "category_id", "bbox", "area", "iscrowd")

Read = Callable[[], Iterator[tuple[Origin, SceneGraph]]]  # each call goes through the graphs anew


def write_tables(nodes_path: Path, edges_path: Path, read: Read) -> None:
    """An edge's row has the fields of both of its boxes, so that it needs no join."""
    fields = list(dict.fromkeys(name for _, graph in read() for each in graph.flat_fields() for name in each))

    def nodes() -> Iterator[list[Any]]:
        for origin, graph in read():
            for (index, node), own in zip(graph.to_networkx(0).nodes.items(), graph.flat_fields(), strict=True):
                yield [*_place(origin, graph), index, *map(node.get, NODE), *map(own.get, fields)]

    def edges() -> Iterator[list[Any]]:
        for origin, graph in read():
            network, own = graph.to_networkx(), graph.flat_fields()
            for s, o, *names, score in graph.relationships():
                ends = [own[end].get(name) for end in (s, o) for name in fields]
                yield [*_place(origin, graph), s, o, *names, network[s][o][0]["score"], score, *ends]

    header = [*PLACE, "index", *NODE]
    columns = [_own_name(name, header) for name in fields]
    write_csv(nodes_path, header + columns, nodes())
    write_csv(
        edges_path, [*PLACE, *EDGE, *(f"{end}_{name}" for end in ("subject", "object") for name in columns)], edges()
    )


def write_graphml(path: Path, graph: SceneGraph) -> None:
    import networkx  # slow to import

    network = graph.to_networkx()
    for attributes in (*network.nodes.values(), *network.edges.values()):
        printable = {_printable(name): _printable(value) for name, value in attributes.items()}
        attributes.clear()
        attributes.update(printable)
    for number, edge in enumerate(network.edges.values()):
        edge["id"] = f"e{number}"
    with atomic(path) as scratch:
        networkx.write_graphml(network, scratch, edge_id_from_attribute="id")


def write_dot(path: Path, graph: SceneGraph) -> None:
    """A box's own fields get a prefix, since Graphviz would act on one called `image` or `URL`."""
    import graphviz

    def text(value: object) -> str:
        return graphviz.escape(_printable(str(value)))

    def shown(value: object) -> str:
        return text(str(value).replace("&", "&amp;"))  # Graphviz reads HTML entities in a label

    network, dot = graph.to_networkx(), graphviz.Digraph(node_attr={"shape": "box"})
    for (index, node), own in zip(network.nodes.items(), graph.flat_fields(), strict=True):
        label = f"{node['label']}\n{own['text']}" if "text" in own else node["label"]
        fields = {text(f"own_{name}"): text(value) for name, value in own.items()}
        dot.node(str(index), shown(label), box=node["box"], score=f"{node['score']:.3f}", **fields)
    for s, o, edge in network.edges(data=True):
        dot.edge(str(s), str(o), shown(edge["predicate"]), triple_score=f"{edge['triple_score']:.3f}")
    write_text(path, dot.source)


def write_coco(path: Path, graphs: Iterable[SceneGraph], vocabulary: Vocabulary) -> None:
    """In the layout that `data=coco` reads. COCO's ids are numbers, so the images keep theirs only if all are."""
    records = [(json.loads(graph.to_json()), graph) for graph in graphs]
    ids = [record.get("image_id") for record, _ in records]
    if not all(isinstance(each, int) for each in ids) or len(set(ids)) < len(ids):
        ids = list(range(1, len(ids) + 1))
    images, boxes, relations = [], list[dict[str, Any]](), list[dict[str, Any]]()
    for image_id, (record, graph) in zip(ids, records, strict=True):
        images.append(
            {"id": image_id, "file_name": graph.file} | dict(zip(("width", "height"), graph.size or (), strict=False))
        )
        first = len(boxes) + 1
        for entity, label in zip(record["entities"], graph.labels.tolist(), strict=True):
            (x1, y1, x2, y2), _ = entity.pop("box"), entity.pop("label")
            if isinstance(entity.get("attributes"), dict):  # CVAT's; the box is the upright one around it already
                entity["attributes"].pop("rotation", None)
            bbox = [x1, y1, round(x2 - x1, 9), round(y2 - y1, 9)]
            values = len(boxes) + 1, image_id, label + 1, bbox, round(bbox[2] * bbox[3], 2), 0
            own = {_own_name(name, COCO_KEYS): value for name, value in entity.items()}
            boxes.append(dict(zip(COCO_KEYS, values, strict=True)) | own)
        for relation, (s, o, predicate) in zip(record["relations"], graph.relations.tolist(), strict=True):
            cited = {"image_id": image_id, "subject_id": first + s, "object_id": first + o, "predicate_id": predicate}
            relations.append({"id": len(relations) + 1, **cited, "score": relation["triple_score"]})
    content = {"images": images, "annotations": boxes, "rel_annotations": relations}
    for key, names in (("categories", vocabulary.labels), ("rel_categories", vocabulary.predicates[1:])):
        content[key] = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    write_text(path, json.dumps(content))  # in ASCII, since pycocotools reads it in the locale's encoding


def _place(origin: Origin, graph: SceneGraph) -> list[Any]:
    return [origin.file, graph.image_id, origin.time, origin.frame]


def _own_name(name: str, taken: Iterable[str]) -> str:
    return f"own_{name}" if name in taken else name


def _printable(value: Any) -> Any:
    return NOT_XML.sub("\ufffd", value) if isinstance(value, str) else value
