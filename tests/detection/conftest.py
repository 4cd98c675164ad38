import json
import string

import pytest
import torch

from tests.commands import SMALL, sgp


@pytest.fixture(scope="session")
def detector_run(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "detector"
    keys = ["model=detector", "backbone=tiny", "backbone.width=32", "backbone.size=48", "model.layers=1", *SMALL]
    keys += ["trainer.epochs=14", "trainer.batch_size=2", "trainer.learning_rate=0.004"]
    sgp("train", f"data.store={shapes}", *keys, f"run_dir={run}")
    return run


@pytest.fixture(scope="session")
def sgdet_run(shapes, detector_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "sgdet"
    keys = ["model=baseline", f"detector.source={detector_run}", "detector.max_boxes=10", "trainer.epochs=4", *SMALL]
    sgp("train", f"data.store={shapes}", *keys, "trainer.batch_size=4", f"run_dir={run}")
    return run


def write_owl(folder, kind="OwlViT"):
    """A very small open-vocabulary detector with random weights, whose tokens are letters."""
    import transformers

    pieces = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {piece: index for index, piece in enumerate(["!", *pieces, "<|startoftext|>", "<|endoftext|>"])}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = getattr(transformers, f"{kind}Config")(
        text_config=sizes | {"vocab_size": len(vocabulary), "max_position_embeddings": 32},
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
        projection_dim=16,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = getattr(transformers, f"{kind}ForObjectDetection")(config)
        for weight in (*network.class_head.parameters(), *network.box_head.parameters()):
            torch.nn.init.normal_(weight, std=0.2)
    network.save_pretrained(folder)
    transformers.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!").save_pretrained(folder)
    normalisation = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.1]}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return network.eval()


@pytest.fixture(scope="session")
def owl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owl")
    write_owl(folder)
    return folder
