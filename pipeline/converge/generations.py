"""Finds, adds and drops generations, sees that each has its collection, and tells how a rebuild stands."""

import secrets
import time
import uuid
from dataclasses import replace
from typing import Literal

from sqlalchemy import Connection

from ragline.pipeline.embed import bm25
from ragline.pipeline.knowledge_base import EMBEDDED, HOW_TO_MOVE, KnowledgeBase
from ragline.pipeline.ledger import placements, records, runs
from ragline.pipeline.recipe import make_recipe, rebuild_due, wanted
from ragline.pipeline.store import Query, Where
from ragline.pipeline.store.edge import shard_files
from ragline.schemas.errors import RaglineError
from ragline.schemas.ledger import Generation, GenerationState
from ragline.schemas.recipe import Recipe
from ragline.schemas.upkeep import Check

REBUILD = "rebuild"  # The claim that lets one rebuild run at a time.
BUSY = "Another rebuild is running, so nothing was started. Wait for it, or stop it and run this again."
Standing = Literal["running", "stopped", "refused", "ready"]
_NEWEST = 20  # How many documents are looked up to recognise a collection.


def require_live(kb: KnowledgeBase) -> Generation:
    if not (live := kb.ledger.query(records.live_generation)):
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
    return kb.ledger.query(placements.any_lost, generation.id)


def find_generation(kb: KnowledgeBase, id: int) -> Generation:
    kept = {generation.id: generation for generation in kb.ledger.query(records.kept_generations)}
    if id not in kept:
        raise RaglineError(f"There is no generation {id}. `ragline status` lists those that are kept.")
    return kept[id]


def add_generation(kb: KnowledgeBase, recipe: Recipe, state: GenerationState) -> Generation:
    """Records a new generation, without its collection. Call it under the write lock."""
    config, now = kb.config, time.time()
    id = max((generation.id for generation in kb.ledger.query(records.generations)), default=0) + 1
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
    kb.ledger.query(records.save_generation, generation)
    return generation


def set_state(db: Connection, generation: Generation, state: GenerationState) -> None:
    records.save_generation(db, replace(generation, state=state, changed_at=time.time()))


def drop_generation(kb: KnowledgeBase, generation: Generation) -> None:
    """Deletes the collection, then the placements. Call it under the write lock."""
    kb.check_owner(generation)
    kb.store(generation).drop()
    with kb.ledger.begin() as db:
        set_state(db, generation, "dropped")
        placements.forget(db, generation.id)


def ensure_live(kb: KnowledgeBase) -> Generation:
    """Returns the live generation, ready for writing. An empty one is replaced if the recipe has changed."""

    def usable(db: Connection) -> Generation | None:
        live = records.live_generation(db)
        keep = live and (not rebuild_due(kb.config, live) or any(placements.totals(db, live.id)))
        return live if keep else None

    if not (live := kb.ledger.query(usable)):
        kb.check_owner(kb.ledger.query(records.live_generation))
        recipe = make_recipe(kb.config)  # It may download, so not under the lock.
        with kb.ledger.writing():
            if not (live := kb.ledger.query(usable)):
                if empty := kb.ledger.query(records.live_generation):
                    drop_generation(kb, empty)
                live = add_generation(kb, recipe, "live")
    return ensure_collection(kb, live)


def ensure_collection(kb: KnowledgeBase, generation: Generation, damaged: bool = False) -> Generation:
    """Creates a missing collection. If it was lost or is outdated, the next `catch_up` writes all again."""
    store = kb.store(generation)
    kb.check_owner(generation)

    def current(generation: Generation) -> bool:
        return (generation.recipe.analyser, generation.backend) == (bm25.VERSION, kb.backend)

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
    """Points the alias at the live generation, which also finishes a swap that crashed.

    A collection that is being refilled does not get the alias, because apps would take it for a whole one.
    """
    if not alias_is_right(kb, require_live(kb)):
        with kb.ledger.writing():
            kb.check_owner(live := require_live(kb))
            if not is_refilling(kb, live):
                kb.store(live).take_alias()


def claim_name(generation: Generation) -> str:
    """A rebuild or promote holds this claim for as long as it works on a new generation."""
    return f"generation-{generation.id}"


def is_running(kb: KnowledgeBase, generation: Generation) -> bool:
    return generation.state == "building" and kb.ledger.is_claimed(claim_name(generation))


def is_overtaken(generation: Generation, live: Generation | None) -> bool:
    """A generation cannot go live for the first time once a newer one is live."""
    return generation.state == "building" and live is not None and generation.id < live.id


def standing(
    kb: KnowledgeBase, generation: Generation, live: Generation | None
) -> tuple[Standing | None, str | None]:
    """How a new generation's rebuild stands, and the reason if it was stopped or refused."""
    if generation.state != "building":
        return None, None
    if is_running(kb, generation):
        return "running", None
    if not (run := kb.ledger.query(runs.last_build, generation.id)):
        return "stopped", "the ledger has no record that its rebuild finished"
    if not isinstance(results := run.summary.get("checks"), list):
        cause = "it was interrupted" if run.outcome == "stopped" else "its process ended before it finished"
        return "stopped", " ".join(str(run.summary.get("error", cause)).split())
    checks = map(Check.model_validate, results)
    failed = [f"{check.name}: {check.detail}" for check in checks if not check.passed]
    if live and is_overtaken(generation, live):
        return "refused", "; ".join([*failed, f"the newer generation {live.id} is live"])
    return ("refused", "; ".join(failed)) if failed and run.outcome != "done" else ("ready", None)
