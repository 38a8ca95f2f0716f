"""Real token vectors: passages of the dictionaries of text.py, by the model ColBERTv2.

The model comes from the Hugging Face hub, or from the folder that COLBERT_DIR names. It runs in
PyTorch, on the GPU if there is one. The vectors and the exact answers are kept in the cache folder.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.text import CACHE, read_passages
from harness import Vectors
from harness.datasets import DataError

MODEL = "colbert-ir/colbertv2.0"
WORDS, MOST_TOKENS, QUERY_TOKENS = 57, 180, 32
QUERY_MARK, PASSAGE_MARK, MASK = 1, 2, 103
HELD_OUT, QUERIES, K = 500, 200, 10
BATCH = 256
KINDS = ("sentences", "questions")


@dataclass
class TokenData:
    rows: list[Vectors]
    queries: dict[str, Vectors]  # by kind
    truth: dict[str, NDArray[np.int64]]


def _model_file(name: str) -> str:
    from huggingface_hub import hf_hub_download

    folder = os.environ.get("COLBERT_DIR")
    return str(Path(folder, name) if folder else hf_hub_download(MODEL, name))


class _Model:
    def __init__(self) -> None:
        try:
            import torch
            from safetensors.torch import load_file
            from tokenizers import Tokenizer
            from transformers import BertConfig, BertModel
        except ImportError as error:
            raise DataError(f"{error}. Give make VAMANA_PYTHON=colbert.") from error

        self.torch = torch
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        weights = load_file(_model_file("model.safetensors"))
        bert = BertModel(BertConfig.from_json_file(_model_file("config.json")))
        bert.load_state_dict({name: weights[f"bert.{name}"] for name in bert.state_dict()})
        self.bert = bert.eval().requires_grad_(False).to(self.device, torch.bfloat16)
        self.linear = weights["linear.weight"].to(self.device)
        self.tokenizer = Tokenizer.from_file(_model_file("tokenizer.json"))
        self.tokenizer.no_padding()

    def encode(self, texts: list[str], are_queries: bool) -> list[Vectors]:
        """A query is filled up with masks, which get vectors but are not attended to."""
        torch, mark = self.torch, QUERY_MARK if are_queries else PASSAGE_MARK
        self.tokenizer.enable_truncation((QUERY_TOKENS if are_queries else MOST_TOKENS) - 1)
        tokens = [[each.ids[0], mark, *each.ids[1:]] for each in self.tokenizer.encode_batch(texts)]
        lengths = np.array([*map(len, tokens)])
        vectors: dict[int, Vectors] = {}
        for rows in np.array_split(np.argsort(lengths), -(-len(texts) // BATCH)):
            width = QUERY_TOKENS if are_queries else lengths[rows].max()
            ids = np.full((len(rows), width), MASK)
            attended = np.arange(width) < lengths[rows, None]
            ids[attended] = np.concatenate([tokens[row] for row in rows])
            hidden = self.bert(
                *(torch.tensor(each, device=self.device) for each in (ids, attended))
            )
            unit = torch.nn.functional.normalize(hidden[0].float() @ self.linear.T, dim=2)
            for row, found in zip(rows, unit.half().cpu().numpy(), strict=True):
                vectors[row] = found if are_queries else found[: lengths[row]]
        return [vectors[row] for row in range(len(texts))]

    def nearest(self, vectors: Vectors, lengths: NDArray[np.int64], queries: Vectors) -> Vectors:
        torch = self.torch
        stored = torch.tensor(vectors, device=self.device).float()
        owners = torch.tensor(np.repeat(np.arange(len(lengths)), lengths), device=self.device)
        owners = owners[:, None].expand(-1, QUERY_TOKENS)
        answers = []
        for query in torch.tensor(queries, device=self.device).float():
            best = torch.full((len(lengths), QUERY_TOKENS), -torch.inf, device=self.device)
            best.scatter_reduce_(0, owners, stored @ query.T, "amax")
            answers.append(best.double().sum(1).topk(K).indices.cpu().numpy())
        return np.array(answers)


def _make(file: Path, rows: int, seed: int) -> None:
    """The queries are sentences of passages that were held out, and questions about words."""
    rng, passages = np.random.default_rng(seed), read_passages(WORDS)
    if rows + HELD_OUT > len(passages):
        raise DataError(f"The text has {len(passages) - HELD_OUT:,} passages. Ask for fewer.")
    chosen = [passages[at] for at in rng.permutation(len(passages))[: HELD_OUT + rows]]
    pieces = [piece for each in chosen[:HELD_OUT] for piece in re.split(r"(?<=[.;?!]) ", each)]
    sentences = [each for each in pieces if 5 <= len(each.split()) <= 16]
    words = sorted(set(re.findall(r"\b[a-z]{6,}\b", " ".join(chosen[HELD_OUT:][:2000]))))
    asked = [sentences[at] for at in rng.permutation(len(sentences))[:QUERIES]]
    asked += [f"what does {word} mean?" for word in rng.choice(words, QUERIES)]

    print(f"Embedding {rows:,} passages, for {file}")
    model = _Model()
    encoded = model.encode(chosen[HELD_OUT:], False)
    vectors, lengths = np.concatenate(encoded), np.array([*map(len, encoded)])
    queries = np.stack(model.encode(asked, True))
    truth = model.nearest(vectors, lengths, queries)
    model.torch.cuda.empty_cache()
    CACHE.mkdir(parents=True, exist_ok=True)
    new = file.with_suffix(".new.npz")
    np.savez(new, vectors=vectors, lengths=lengths, queries=queries, truth=truth)
    new.replace(file)


def colbert(rows: int, seed: int) -> TokenData:
    file = CACHE / f"colbert-{rows}-{seed}.npz"
    if not file.exists():
        _make(file, rows, seed)
    with np.load(file) as kept:
        by_kind = [
            dict(zip(KINDS, np.split(kept[name], len(KINDS)), strict=True))
            for name in ("queries", "truth")
        ]
        return TokenData(np.split(kept["vectors"], np.cumsum(kept["lengths"])[:-1]), *by_kind)
