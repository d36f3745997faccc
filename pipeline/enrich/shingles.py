"""Compares texts by their shingles: the hashes of every three words in a row."""

import string
import zlib

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]  # Sorted, with no repeats.

NO_SHINGLES: Hashes = np.empty(0, np.uint32)
_SKETCH_SIZE = 16
# Markup is left out, so that a text stays the same in another file format.
_NO_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_WEIGHTS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)


def shingles(text: str) -> Hashes:
    """Returns the text's shingles. A text of fewer than three words has one."""
    words = text.casefold().encode().translate(_NO_PUNCTUATION).split()
    hashes = np.fromiter(map(zlib.crc32, words + [b""] * (3 - len(words))), np.uint32)
    return unique(hashes[:-2] * _WEIGHTS[0] + hashes[1:-1] * _WEIGHTS[1] + hashes[2:] * _WEIGHTS[2])


def unique(hashes: Hashes) -> Hashes:
    """Sorts and removes repeats, several times as fast as `np.unique`, which first builds a hash table."""
    ordered = np.sort(hashes)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


def _with_checksum(hashes: Hashes) -> Hashes:
    """Adds a hash of the whole text, which tells an exact copy among many look-alikes."""
    return np.append(hashes, np.uint32(zlib.crc32(hashes.astype("<u4").tobytes())))


def sketch(hashes: Hashes) -> bytes:
    """Returns a sample of the shingles and the checksum. The ledger stores it: a change needs a migration."""
    return np.append(hashes[:_SKETCH_SIZE], _with_checksum(hashes)[-1:]).astype("<u4").tobytes()


def contained(part: Hashes, whole: Hashes) -> NDArray[np.bool_]:
    """Returns, for each hash of `part`, whether `whole` has it."""
    if not len(whole):
        return np.zeros(len(part), np.bool_)
    found: NDArray[np.bool_] = whole[np.searchsorted(whole, part) % len(whole)] == part
    return found


def share_in(part: Hashes, whole: Hashes) -> float:
    """Returns the share of `part` that `whole` has, from 0 to 1."""
    return int(np.count_nonzero(contained(part, whole))) / max(len(part), 1)


class SketchIndex:
    """Finds the sketched texts that a new text may contain."""

    def __init__(self, sketches: list[bytes]) -> None:
        hashes = np.frombuffer(b"".join(sketches), "<u4")
        self._sizes = np.array([len(sketched) // 4 for sketched in sketches], np.int64)
        order = np.argsort(hashes)
        self._hashes, self._owners = hashes[order], np.repeat(np.arange(len(sketches)), self._sizes)[order]

    def candidates(self, hashes: Hashes) -> list[int]:
        """Returns the indexes of the matching sketches. Those that share the rarest hashes come first."""
        probes = _with_checksum(hashes)
        starts, ends = (np.searchsorted(self._hashes, probes, side) for side in ("left", "right"))
        matched = ends > starts
        found = [self._owners[start:end] for start, end in zip(starts[matched], ends[matched], strict=True)]
        if not found:
            return []
        rarity = np.concatenate([np.full(len(holders), 1 / len(holders)) for holders in found])
        owners, which, matches = np.unique(np.concatenate(found), return_inverse=True, return_counts=True)
        order = np.argsort(-np.bincount(which, rarity), kind="stable")
        enough = (matches >= self._sizes[owners] // 5)[order]
        return [int(owner) for owner in owners[order][enough]]
