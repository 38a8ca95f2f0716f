"""Real text embeddings: sentences of three dictionaries, by the model all-MiniLM-L6-v2.

The sentences are those of Debian's dict-gcide, dict-foldoc and wordnet-base: about 540,000 in all.
The model comes from the Hugging Face hub, and runs on the CPU. The vectors are kept in the user's
cache folder, since a core makes only a few hundred a second.
"""

import gzip
import os
import re
from pathlib import Path

import numpy as np

from harness import Vectors
from harness.datasets import QUERIES, DataError, Dataset

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMS, MOST_TOKENS, BATCH = 384, 64, 64
LEAST_WORDS = 4
SHARE = Path(os.environ.get("DICTIONARY_DIR", "/usr/share"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "vamana_gpu"

# A dictionary's pronunciations, labels, authors' names and marks of cross-references.
MARKUP = re.compile(r"\\.*?\\|\[.*?\]|--[A-Z][\w. ]*|[{}]")


def read_pieces() -> list[str]:
    """The sentences and their fragments, in the dictionaries' order."""
    books = [SHARE / f"dictd/{name}.dict.dz" for name in ("gcide", "foldoc")]
    lists = [SHARE / f"wordnet/data.{part}" for part in ("noun", "verb", "adj", "adv")]
    if not all(path.exists() for path in books + lists):
        raise DataError(
            "Install Debian's dict-gcide, dict-foldoc and wordnet-base, or set DICTIONARY_DIR."
        )
    pieces = []
    for book in books:
        for paragraph in gzip.decompress(book.read_bytes()).decode("latin-1").split("\n\n"):
            pieces += re.split(r"(?<=[.;?!]) ", MARKUP.sub("", " ".join(paragraph.split())))
    for path in lists:
        for gloss in re.findall(r"^\d.*?\| (.*)", path.read_text("latin-1"), re.MULTILINE):
            pieces += gloss.replace('"', "").split(";")
    return pieces


def read_sentences() -> list[str]:
    pieces = read_pieces()
    return sorted({" ".join(words) for each in pieces if len(words := each.split()) >= LEAST_WORDS})


def read_passages(least_words: int) -> list[str]:
    """Runs of consecutive sentences, which do not overlap."""
    passages: list[list[str]] = [[]]
    for piece in read_pieces():
        if len(passages[-1]) >= least_words:
            passages.append([])
        passages[-1] += piece.split()
    return [" ".join(words) for words in passages]


def encode(texts: list[str]) -> Vectors:
    """The mean of each text's token vectors, at unit length."""
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError as error:
        raise DataError(f"{error}. Give make VAMANA_PYTHON=text, which installs it.") from error

    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.no_padding()
    tokens = [each.ids for each in tokenizer.encode_batch(texts)]
    lengths = np.array([*map(len, tokens)])
    vectors = np.empty((len(texts), DIMS), np.float32)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for rows in np.split(alike, range(BATCH, len(alike), BATCH)):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors[rows] = model.run(None, inputs)[0].mean(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def embed_text(rows: int, seed: int, asks_questions: bool) -> Dataset:
    """The queries are other sentences, or else questions, which are unlike the rows."""
    file = CACHE / f"text-{rows}-{seed}.npy"
    if not file.exists():
        rng, sentences = np.random.default_rng(seed), read_sentences()
        if rows + QUERIES > len(sentences):
            raise DataError(f"The text has {len(sentences) - QUERIES:,} rows. Ask for fewer.")
        chosen = [sentences[at] for at in rng.permutation(len(sentences))[: rows + QUERIES]]
        words = sorted(set(re.findall(r"\b[a-z]{6,}\b", " ".join(chosen[:20000]))))
        questions = [f"what does {word} mean?" for word in rng.choice(words, QUERIES)]
        print(f"Embedding {rows:,} sentences, for {file}")
        vectors = encode(chosen + questions)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(file.with_suffix(".new.npy"), vectors)
        file.with_suffix(".new.npy").replace(file)
    base, others, asked = np.split(np.load(file), [rows, rows + QUERIES])
    return Dataset(base, asked if asks_questions else others)
