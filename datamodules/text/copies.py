"""Finds the texts that are copies of each other."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from datamodules.core.groups import find_copies, join, ungrouped
from datamodules.core.splits import Indices
from datamodules.tables.copies import LARGEST_SHARE

_DIMENSIONS = 64
# Chinese and Japanese are written without spaces, so each of their characters counts as a word.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}])"


def copied_texts(texts: Sequence[str]) -> Indices:
    """Group the texts that have the same words, or nearly, whatever their case and punctuation.

    Empty texts are no copies, and neither is a text so common that it acts as a category.
    """
    plain = pd.Series(texts, dtype="str").str.normalize("NFKC").str.lower()
    spaced = pc.replace_substring_regex(pa.array(plain, pa.large_string()), r"['\x{2019}]", "")
    spaced = pc.replace_substring_regex(spaced, r"[\p{P}\p{Z}\s[:punct:]]+", " ")
    spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(spaced, _UNSPACED, r" \1 "))
    split = pc.utf8_split_whitespace(spaced)
    encoded = split.flatten().dictionary_encode()
    has_word = csr_array(
        (
            np.ones(len(encoded), bool),
            encoded.indices.to_numpy().copy(),
            split.offsets.to_numpy().copy(),
        ),
        shape=(len(texts), len(encoded.dictionary)),
    )
    has_word.sum_duplicates()

    # A text's vector is the sum of a random one for each word. Whole numbers add up exactly.
    generator = np.random.default_rng(0)
    word_vectors = generator.integers(-100, 101, (has_word.shape[1], _DIMENSIONS), np.int8)
    vectors = has_word.astype(np.float32) @ word_vectors.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # Where punctuation was deleted, as from "e-mail", the words differ and the letters do not.
    letters = pc.replace_substring(spaced, " ", "").dictionary_encode().indices.to_numpy()
    copies = join(find_copies(vectors), letters.astype(np.int64))
    is_common = np.bincount(copies)[copies] > LARGEST_SHARE * len(texts)
    return ungrouped(copies, is_common | (plain == "").to_numpy())
