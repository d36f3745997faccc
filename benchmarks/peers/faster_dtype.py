"""Prints the faster dtype for MODEL. It may be saved as bfloat16, which is slow on a CPU that lacks it."""

import sys
import timeit
from pathlib import Path

from sentence_transformers import SentenceTransformer


def seconds(dtype: str) -> float:
    model = SentenceTransformer(sys.argv[1], model_kwargs={"dtype": dtype})
    texts = [Path(__file__).read_text()] * 4
    return min(timeit.repeat(lambda: model.encode(texts), number=1, repeat=2))


if __name__ == "__main__":
    print(min(("float32", "bfloat16"), key=seconds))
