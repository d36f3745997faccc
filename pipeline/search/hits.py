"""Groups a ranking of chunks into hits, so that no two hits have the same parent or the same text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ragline.pipeline.search.locate import locate_in_order, moved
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
    return [
        found for found in ranking if texts.isdisjoint((found.payload["text"], found.payload["parent_text"]))
    ]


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
        places[at] = moved(places[at], parent.rfind(parent[start:end], start, places[at + 1].start))
    first, last = min(places, key=lambda place: place.start), max(places, key=lambda place: place.end)
    return first.head + parent[first.start : last.end] + last.tail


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
        hits.append(
            Hit(
                **_place(lead, match.chunks),
                text=match.text,
                parent_text=lead.payload["parent_text"],
                score=lead.score,
                metadata=lead.payload["metadata"],
                also_in=tuple(Place(**_place(copy)) for copy in others[:_MOST_PLACES]),
            )
        )
    return hits


def _place(found: Found, spanned: Sequence[Found] = ()) -> dict[str, Any]:
    payload = found.payload
    pages = [
        chunk.payload["page"]
        for chunk in (found, *spanned)
        if chunk.payload["placement"] == payload["placement"]
    ]
    citation = cite(payload["source"], payload["path"], pages, payload["section"])
    shared = {name: payload[name] for name in Place.model_fields if name in payload}
    return {"chunk_id": found.id, "citation": citation, **shared}
