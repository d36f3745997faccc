"""What a faster form of a model must pass, beside sentence-transformers in fp32."""

from pipeline.embed import probes, tokens
from pipeline.embed.vectors import Vectors
from schemas.recipe import EmbeddingVersion

# Stricter than the promise for unseen texts, which is 0.995 and 0.99.
MEAN_COSINE = 0.997
LEAST_COSINE = 0.994


def passes(cosines: Vectors) -> bool:
    return bool(cosines.mean() >= MEAN_COSINE and cosines.min() >= LEAST_COSINE)


def documents(version: EmbeddingVersion, texts: list[str] = probes.CHECK) -> list[str]:
    """The texts, cut to the model's window."""
    tokenizer = tokens.load(version.model, version.revision)
    fitted = []
    for text in texts:
        while len(tokenizer.encode([text])[0]) >= version.max_tokens:
            text = text[: len(text) * 9 // 10]
        fitted.append(text)
    return fitted
