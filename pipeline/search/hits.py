"""Makes hits of a ranking of chunks: one for each parent and text, and within the reader's token budget."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from ragline.pipeline.chunk.token_counts import Count
from ragline.pipeline.store import Found
from ragline.schemas.search import Hit, Place, cite

# A further chunk joins its parent's hit only while the text of all hits stays within this many characters.
_BEST_CHARACTERS = 4000
_MOST_PLACES = 100


@dataclass
class Match:
    """The chunks of one parent that matched, and the text that they span."""

    chunks: list[Found]  # Best first.
    text: str

    @property
    def lead(self) -> Found:
        return self.chunks[0]


def unseen(ranking: Iterable[Found], seen: Sequence[Found]) -> list[Found]:
    """Returns the ranking without the chunks that share their text or parent with a `seen` one."""
    texts = {found.payload[key] for found in seen for key in ("text", "parent_text")}
    return [new for new in ranking if texts.isdisjoint((new.payload["text"], new.payload["parent_text"]))]


def matches(ranking: Iterable[Found], count: int) -> list[Match]:
    """Groups the best chunks by parent, into at most `count` matches."""
    by_parent: dict[str, Match] = {}
    leads: set[str] = set()
    room = _BEST_CHARACTERS
    for found in ranking:
        text, parent = found.payload["text"], found.payload["parent_text"]
        if text in leads:
            continue
        if old := by_parent.get(parent):
            if room > 0 and len(joined := _join([*old.chunks, found], parent)) - len(old.text) <= room:
                by_parent[parent] = Match([*old.chunks, found], joined)
                room -= len(joined) - len(old.text)
        elif len(by_parent) < count:
            by_parent[parent] = Match([found], text)
            leads.add(text)
            room -= len(text)
        else:
            break
    return list(by_parent.values())


def _join(chunks: Sequence[Found], parent: str) -> str:
    """Returns the shortest part of the parent that has the chunks' texts in their order."""
    positions = {chunk.payload["text"]: chunk.payload["position"] for chunk in reversed(chunks)}
    places = locate_in_order(sorted(positions, key=positions.__getitem__), parent)
    for at in reversed(range(len(places) - 1)):
        start, end = places[at][:2]
        places[at] = _moved(places[at], parent.rfind(parent[start:end], start, places[at + 1].start))
    first, last = min(places, key=lambda place: place.start), max(places, key=lambda place: place.end)
    return first.head + parent[first.start : last.end] + last.tail


class Location(NamedTuple):
    start: int
    end: int
    # The child's text before and after that range: a table's header or a code fence, which it repeats.
    head: str = ""
    tail: str = ""


def _locate(child: str, parent: str) -> Location:
    """Returns the child's range in the parent, or the whole parent if the child cannot be found."""
    lines = child.split("\n")
    for before, after in (0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1):
        body = "\n".join(lines[before : len(lines) - after])
        if body and (start := parent.find(body)) >= 0:
            skipped = sum(len(line) + 1 for line in lines[:before])
            return Location(start, start + len(body), child[:skipped], child[skipped + len(body) :])
    return Location(0, len(parent))


def locate_in_order(texts: Iterable[str], parent: str) -> list[Location]:
    """Locates each text at its first occurrence after the text before it."""
    places: list[Location] = []
    for text in texts:
        place, after = _locate(text, parent), places[-1].end if places else 0
        places.append(_moved(place, parent.find(parent[place.start : place.end], after)))
    return places


def _moved(place: Location, start: int) -> Location:
    """Returns the range moved to `start`, or unchanged if `start` is -1, as from a failed `find`."""
    return place if start < 0 else place._replace(start=start, end=start + place.end - place.start)


def as_hits(best: Sequence[Match], known: Iterable[Found]) -> list[Hit]:
    """Makes a hit of each match. Its `also_in` names the `known` chunks that have the same text."""
    copies: dict[str, dict[str, Found]] = defaultdict(dict)
    for found in known:
        copies[found.payload["text"]][found.id] = found
    hits = []
    for match in best:
        lead = match.lead
        others = [copy for copy in copies[lead.payload["text"]].values() if copy.id != lead.id]
        others.sort(key=lambda copy: (copy.payload["source"], copy.payload["path"], copy.payload["position"]))
        hit = Hit(
            **_place(lead, match.chunks),
            text=match.text,
            parent_text=lead.payload["parent_text"],
            score=lead.score,
            metadata=lead.payload["metadata"],
            also_in=tuple(Place(**_place(copy)) for copy in others[:_MOST_PLACES]),
        )
        hits.append(hit)
    return hits


def _place(found: Found, spanned: Sequence[Found] = ()) -> dict[str, Any]:
    payload = found.payload
    chunks = [chunk.payload for chunk in (found, *spanned)]
    pages = [chunk["page"] for chunk in chunks if chunk["placement"] == payload["placement"]]
    citation = cite(payload["source"], payload["path"], pages, payload["section"])
    shared = {name: payload[name] for name in Place.model_fields if name in payload}
    return {"chunk_id": found.id, "citation": citation, **shared}


def fit(hits: Sequence[Hit], chunks: Sequence[str], budget: int, count: Count) -> list[Hit]:
    """Returns the hits that fit the budget, each with as much text as fits.

    `chunks`, the best chunk of each hit, are fitted first. The tokens that remain widen the hits to their
    `text`, and then to their parents.
    """
    sizes = count(chunks)
    if sizes and sizes[0] > budget:
        text = _opening(chunks[0], sizes[0], budget, count)
        return [_narrowed(hits[0], text)] if text else []
    fitting = sum(total <= budget for total in accumulate(sizes))
    hits, budget = hits[:fitting], budget - sum(sizes[:fitting])
    kept = list(map(_narrowed, hits, chunks))
    for wider in [_narrowed(hit, hit.text) for hit in hits], hits:
        for at, size in enumerate(count([hit.parent_text for hit in wider])):
            if size - sizes[at] <= budget:
                kept[at], budget, sizes[at] = wider[at], budget - (size - sizes[at]), size
    return kept


def _narrowed(hit: Hit, text: str) -> Hit:
    return hit.model_copy(update={"text": text, "parent_text": text})


def _opening(text: str, size: int, budget: int, count: Count) -> str:
    """Returns the start of a text of `size` tokens, cut at a word to fit the budget."""
    while text and size > budget:
        text = text[: len(text) * budget // (size + 1)]
        text = text.rpartition(" ")[0] or text
        [size] = count([f"{text} …"])
    return text and f"{text} …"
