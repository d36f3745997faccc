"""Recipes and generations, and seeing that each has a collection behind it."""

import secrets
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from sqlalchemy import Connection

from ragline.pipeline import chunk, parse
from ragline.pipeline.embed import bm25, embedder
from ragline.pipeline.knowledge_base import EMBEDDED, HOW_TO_MOVE, KnowledgeBase
from ragline.pipeline.ledger import placements, records, runs
from ragline.pipeline.ledger.engine import claims
from ragline.pipeline.store import Query, Where
from ragline.pipeline.store.edge import shard_files
from ragline.schemas.base import digest
from ragline.schemas.config import Config
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation, GenerationState
from ragline.schemas.recipe import EmbeddingVersion, Recipe
from ragline.schemas.upkeep import Check

_NEWEST = 20


def make_recipe(config: Config, known: Sequence[EmbeddingVersion] = ()) -> Recipe:
    return Recipe(
        parser=parse.VERSION,
        chunker=chunk.VERSION,
        analyser=bm25.VERSION,
        chunking=config.chunking,
        embedding=embedder.resolve(config.embedding, known),
        average_length=bm25.AVERAGE_LENGTH * config.chunking.child_tokens / 300,
    )


def wanted(config: Config) -> str:
    """Stands for the recipe that this config would give, without the cost of resolving its model."""
    model = config.embedding.model_dump(include={"model", "revision", "query_prompt", "document_prompt"})
    if config.embedding.url:
        model |= config.embedding.model_dump(include={"url", "tokenizer", "max_tokens"})
        model |= config.embedding.model_dump(include={"dimensions"}, exclude_none=True)
    return digest(parse.VERSION, chunk.VERSION, config.chunking, model)


def rebuild_due(config: Config, live: Generation | None) -> bool:
    return live is not None and live.wanted != wanted(config)


def require_live(kb: KnowledgeBase) -> Generation:
    with kb.ledger.begin() as db:
        live = records.live_generation(db)
    if not live:
        kb.check_owner()
        raise RaglineError(f"Nothing is indexed in {kb.state} yet. To index a folder: ragline sync FOLDER")
    return live


def check_ready(kb: KnowledgeBase) -> None:
    """Raises unless a search would get a true answer now."""
    kb.check_owner(live := require_live(kb))
    kb.check_filled(live)
    nothing = Where(ids=[str(uuid.UUID(int=0))])
    kb.store(live).search([Query(None, nothing, nothing, 1)])


def is_refilling(kb: KnowledgeBase, generation: Generation) -> bool:
    """Whether its collection was made anew after a loss, and `catch_up` has not yet filled it."""
    with kb.ledger.begin() as db:
        return placements.any_lost(db, generation.id)


def find_generation(kb: KnowledgeBase, id: int) -> Generation:
    with kb.ledger.begin() as db:
        kept = {it.id: it for it in records.kept_generations(db)}
    if id not in kept:
        raise RaglineError(f"There is no generation {id}. `ragline status` lists those that are kept.")
    return kept[id]


def add_generation(kb: KnowledgeBase, recipe: Recipe, state: GenerationState) -> Generation:
    """Call it under the write lock. `ensure_collection` makes the collection."""
    config, now = kb.config, time.time()
    with kb.ledger.begin() as db:
        id = max((it.id for it in records.generations(db)), default=0) + 1
    # On a server, another ledger or a newer copy of this one may have used the same number.
    location = f"{config.qdrant.alias}-{id}" + (f"-{secrets.token_hex(4)}" if config.qdrant.url else "")
    generation = Generation(id, state, recipe, wanted(config), location, kb.backend, now, now)
    kb.check_owner(generation)
    if kb.adopting and config.qdrant.url and (found := kb.store(generation).aliased()):
        if found[1] != recipe.embedding.id:
            raise RaglineError(
                f"The index {config.qdrant.alias} was built with another embedding version, so nothing was "
                "changed. Configure its model, or use another qdrant.alias."
            )
        generation = replace(generation, location=found[0])
    elif kb.store(generation).exists():  # From another ledger, or a newer copy of this one.
        kb.store(generation).drop()
    if id == 1 and kb.backend == EMBEDDED:  # An earlier ledger may have left its mark.
        shard_files.mark_file(kb.shards / location).unlink(missing_ok=True)
    with kb.ledger.begin() as db:
        records.save_generation(db, generation)
    return generation


def set_state(db: Connection, generation: Generation, state: GenerationState) -> None:
    records.save_generation(db, replace(generation, state=state, changed_at=time.time()))


def drop_generation(kb: KnowledgeBase, generation: Generation) -> None:
    """Call it under the write lock. If it stops halfway, the generation is one that lost its collection."""
    kb.check_owner(generation)
    kb.store(generation).drop()
    with kb.ledger.begin() as db:
        set_state(db, generation, "dropped")
        placements.forget(db, generation.id)


def ensure_live(kb: KnowledgeBase) -> Generation:
    """The live generation, ready for writing. One that holds nothing just follows the config."""

    def usable() -> tuple[Generation | None, bool]:
        with kb.ledger.begin() as db:
            live = records.live_generation(db)
            return live, bool(
                live and (not rebuild_due(kb.config, live) or any(placements.totals(db, live.id)))
            )

    live, keep = usable()
    if not live or not keep:
        kb.check_owner(live)
        recipe = make_recipe(kb.config)  # It may download, so not under the lock.
        with kb.ledger.writing():
            live, keep = usable()
            if live and not keep:
                drop_generation(kb, live)
            if not live or not keep:
                live = add_generation(kb, recipe, "live")
    return ensure_collection(kb, live)


def ensure_collection(kb: KnowledgeBase, generation: Generation, damaged: bool = False) -> Generation:
    """Where the collection is lost, or its points are outdated, reopens every placement for `catch_up`."""
    store = kb.store(generation)
    kb.check_owner(generation)

    def current(it: Generation) -> bool:
        return (it.recipe.analyser, it.backend) == (bm25.VERSION, kb.backend)

    if damaged or not current(generation) or not store.exists():
        with kb.ledger.writing():
            generation, lost = find_generation(kb, generation.id), damaged or not store.exists()
            if generation.backend != kb.backend and not _is_same_collection(kb, generation):
                if generation.state == "live" and not kb.adopting:
                    raise RaglineError(
                        "The server that qdrant.url names here has an outdated copy of this ledger's index. "
                        f"Check that setting. The index was left as it is.\n{HOW_TO_MOVE}"
                    )
                store.drop()  # It may hold what has been deleted since.
                lost = True
            if lost or not current(generation):
                rewrite = lost or generation.recipe.analyser != bm25.VERSION
                recipe = generation.recipe.model_copy(update={"analyser": bm25.VERSION})
                generation = replace(generation, recipe=recipe, backend=kb.backend)
                with kb.ledger.begin() as db:
                    if rewrite:
                        (placements.record_loss if lost else placements.reopen)(db, generation.id)
                    records.save_generation(db, generation)
                    mark = records.next_commit(db) if lost else None
                if mark:
                    store.create(mark)
    return generation


def _is_same_collection(kb: KnowledgeBase, generation: Generation) -> bool:
    """Whether a new qdrant.url leads to the generation's collection. Call it under the write lock."""
    store = kb.store(generation)
    if EMBEDDED in (kb.backend, generation.backend) or not store.exists():
        return False
    mark = store.marks()[0]
    with kb.ledger.begin() as db:
        ours = records.identity(db)
        if mark == ours or mark.ledger != ours.ledger:
            return mark == ours
        # The mark of an outdated copy lags, but so may the true collection's. Their points differ.
        _, points, unfinished = placements.totals(db, generation.id)
        newest = Where(ids=(digests := placements.newest(db, generation.id, _NEWEST)))
    [found] = store.search([Query(None, newest, newest, _NEWEST)])
    return len(found) == len(digests) and (unfinished > 0 or store.count() == points)


def alias_is_right(kb: KnowledgeBase, live: Generation) -> bool:
    found = kb.store(live).aliased()
    return found is not None and found[0] == kb.store(live).location


def point_alias(kb: KnowledgeBase) -> None:
    """The ledger's live row is the truth, also after a crash in the middle of a swap.

    A collection that is being refilled does not get the alias, because apps would take it for a whole one.
    """
    if not alias_is_right(kb, require_live(kb)):
        with kb.ledger.writing():
            kb.check_owner(live := require_live(kb))
            if not is_refilling(kb, live):
                kb.store(live).take_alias()


REBUILD = "rebuild"  # The claim that lets one rebuild run at a time.
BUSY = "Another rebuild is running, so nothing was started. Wait for it, or stop it and run this again."
Standing = Literal["running", "stopped", "refused", "ready"]


def claim_name(generation: Generation) -> str:
    """A rebuild or promote holds this claim for as long as it works on a new generation."""
    return f"generation-{generation.id}"


def is_running(kb: KnowledgeBase, generation: Generation) -> bool:
    return generation.state == "building" and claims.is_claimed(kb.ledger, claim_name(generation))


def is_overtaken(generation: Generation, live: Generation | None) -> bool:
    """A generation cannot go live for the first time once a newer one is live."""
    return generation.state == "building" and live is not None and generation.id < live.id


def standing(
    kb: KnowledgeBase, generation: Generation, live: Generation | None
) -> tuple[Standing | None, str | None]:
    """With the reason, if it was stopped or refused. A generation that has been live has neither."""
    if generation.state != "building":
        return None, None
    if is_running(kb, generation):
        return "running", None
    with kb.ledger.begin() as db:
        run = runs.last_build(db, generation.id)
    if not run:
        return "stopped", "the ledger has no record that its rebuild finished"
    if not isinstance(results := run.summary.get("checks"), list):
        cause = "it was interrupted" if run.outcome == "stopped" else "its process ended before it finished"
        return "stopped", " ".join(str(run.summary.get("error", cause)).split())
    failed = [f"{it.name}: {it.detail}" for it in map(Check.model_validate, results) if not it.passed]
    if live and is_overtaken(generation, live):
        return "refused", "; ".join([*failed, f"the newer generation {live.id} is live"])
    return ("refused", "; ".join(failed)) if failed and run.outcome != "done" else ("ready", None)
