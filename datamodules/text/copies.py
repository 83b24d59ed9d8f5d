"""Finds the texts that are copies of each other."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from datamodules.core.groups import find_copies, join, ungrouped
from datamodules.core.splits import Indices
from datamodules.tables.copies import LARGEST_SHARE

_DIMENSIONS = 64
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}])"


def copied_texts(texts: Sequence[str]) -> Indices:
    """Group the texts that have the same words, or nearly, whatever their case and punctuation.

    Empty texts are not copies, and neither is a text so common that it acts as a category.
    """
    plain = pd.Series(texts, dtype="str").str.normalize("NFKC").str.lower()
    spaced = _spaced_words(pa.array(plain, pa.large_string()))
    # Where punctuation was deleted, as from "e-mail", the words differ and the letters do not.
    letters = pc.replace_substring(spaced, " ", "").dictionary_encode().indices.to_numpy()
    copies = join(find_copies(_vectors(spaced)), letters.astype(np.int64))
    is_common = np.bincount(copies)[copies] > LARGEST_SHARE * len(texts)
    return ungrouped(copies, is_common | (plain == "").to_numpy())


def _spaced_words(texts: pa.Array) -> pa.Array:
    """Return each text as its words with spaces between, and without punctuation."""
    spaced = pc.replace_substring_regex(texts, r"['\x{2019}]", "")
    spaced = pc.replace_substring_regex(spaced, r"[\p{P}\p{Z}\s[:punct:]]+", " ")
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(spaced, _UNSPACED, r" \1 "))


def _vectors(spaced: pa.Array) -> NDArray[np.float32]:
    """Return a unit vector for each text: the sum of a random vector for each distinct word."""
    split = pc.utf8_split_whitespace(spaced)
    words = split.flatten().dictionary_encode()
    has_word = csr_array(
        (
            np.ones(len(words), bool),
            words.indices.to_numpy().copy(),
            split.offsets.to_numpy().copy(),
        ),
        shape=(len(spaced), len(words.dictionary)),
    )
    has_word.sum_duplicates()

    # Whole numbers add up exactly, so that the same words give the same vector in any order.
    generator = np.random.default_rng(0)
    word_vectors = generator.integers(-100, 101, (has_word.shape[1], _DIMENSIONS), np.int8)
    vectors: NDArray[np.float32] = has_word.astype(np.float32) @ word_vectors.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors
