"""Vectors for short names, from a pretrained sentence encoder."""

from collections.abc import Sequence

from sgp.errors import SgpError
from sgp.graph import Floats

NAMES_PER_BATCH = 256


def encode_names(names: Sequence[str], encoder: str, *, remedy: str) -> tuple[Floats, list[str]]:
    """The mean of the last layer over a name's tokens, as sentence encoders are trained.

    Also gives the names that hold an unknown token. `remedy` is the advice for when the encoder cannot be loaded.
    """
    import torch
    from transformers import AutoModel, AutoTokenizer, logging

    logging.disable_progress_bar()
    rows, missing = [], []
    with torch.random.fork_rng(devices=[]), torch.no_grad():  # loading initialises any weight that the files lack
        try:
            tokenizer = AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
            model = AutoModel.from_pretrained(encoder, trust_remote_code=False).float().eval()
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise SgpError(f"cannot load the text encoder {encoder}; {remedy}: {cause}") from error
        for start in range(0, len(names), NAMES_PER_BATCH):
            batch = [name.replace("_", " ") for name in names[start : start + NAMES_PER_BATCH]]
            tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
            mask = tokens["attention_mask"][..., None]
            rows.append((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1))
            pieces = tokens["input_ids"].tolist()
            missing += [name for name, ids in zip(batch, pieces, strict=True) if tokenizer.unk_token_id in ids]
    return torch.cat(rows).numpy(), missing
