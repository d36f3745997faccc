"""From a ranking of chunks to hits: one for each parent, and one for each text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ragline.pipeline.search.locate import locate_in_order, moved
from ragline.pipeline.store import Found
from ragline.schemas.search import Hit, Place, cite

# A chunk joins the hit of its parent only while it is among the best: those that fill this many characters.
_BEST_CHARACTERS = 4000
_MOST_PLACES = 100


@dataclass
class Match:
    chunks: list[Found]  # Best first.
    text: str

    @property
    def lead(self) -> Found:
        return self.chunks[0]


def unseen(ranking: Iterable[Found], seen: Sequence[Found]) -> list[Found]:
    """Without the chunks whose text or parent the caller has had."""
    texts = {it.payload[key] for it in seen for key in ("text", "parent_text")}
    return [it for it in ranking if texts.isdisjoint((it.payload["text"], it.payload["parent_text"]))]


def matches(ranking: Iterable[Found], count: int) -> list[Match]:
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
    """The stretch of the parent that the chunks span: the shortest that has their texts in their order."""
    positions = {it.payload["text"]: it.payload["position"] for it in reversed(chunks)}
    places = locate_in_order(sorted(positions, key=positions.__getitem__), parent)
    for at in reversed(range(len(places) - 1)):
        start, end = places[at][:2]
        places[at] = moved(places[at], parent.rfind(parent[start:end], start, places[at + 1].start))
    first, last = min(places, key=lambda it: it.start), max(places, key=lambda it: it.end)
    return first.head + parent[first.start : last.end] + last.tail


def as_hits(best: Sequence[Match], known: Iterable[Found]) -> list[Hit]:
    """`known` are the chunks that may be named as other places of a hit's text."""
    copies: dict[str, dict[str, Found]] = defaultdict(dict)
    for found in known:
        copies[found.payload["text"]][found.id] = found
    hits = []
    for match in best:
        lead = match.lead
        others = [it for it in copies[lead.payload["text"]].values() if it.id != lead.id]
        others.sort(key=lambda it: (it.payload["source"], it.payload["path"], it.payload["position"]))
        hits.append(
            Hit(
                **_place(lead, match.chunks),
                text=match.text,
                parent_text=lead.payload["parent_text"],
                score=lead.score,
                metadata=lead.payload["metadata"],
                also_in=tuple(Place(**_place(it)) for it in others[:_MOST_PLACES]),
            )
        )
    return hits


def _place(found: Found, spanned: Sequence[Found] = ()) -> dict[str, Any]:
    payload = found.payload
    pages = [
        it.payload["page"] for it in (found, *spanned) if it.payload["placement"] == payload["placement"]
    ]
    citation = cite(payload["source"], payload["path"], pages, payload["section"])
    shared = {name: payload[name] for name in Place.model_fields if name in payload}
    return {"chunk_id": found.id, "citation": citation, **shared}
