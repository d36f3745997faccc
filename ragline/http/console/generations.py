"""The page that compares the generations with each other and with what the config would build."""

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException

from ragline.http.console.render import page
from ragline.http.console.visit import Visit, Visitor
from ragline.pipeline import chunk, parse
from ragline.pipeline.converge.generations import require_live
from ragline.pipeline.embed import bm25
from ragline.pipeline.ledger import records, runs
from ragline.pipeline.views.status import status
from ragline.schemas.config import Config
from ragline.schemas.ledger import Generation
from ragline.schemas.recipe import Recipe
from ragline.schemas.settings import ChunkingSettings

routes = APIRouter()


@routes.get("/generations")
def generations(visit: Visitor) -> Response:
    found = status(visit.kb, visit.config, most_runs=0, most_failures=0)
    with visit.kb.ledger.begin() as db:
        checks = runs.checks(db)
    return page(
        "generations",
        visit,
        status=found,
        checks=checks,
        recipes={kept.id: facts_of(kept.recipe) for kept in kept_generations(visit)},
        wanted=wanted_facts(visit.config),
    )


def kept_generations(visit: Visit) -> list[Generation]:
    with visit.kb.ledger.begin() as db:
        return records.kept_generations(db)


def generation_of(visit: Visit, id: int | None) -> Generation:
    """Returns the generation with this id, or with no id the live one."""
    if id is None:
        return require_live(visit.kb)
    if found := [kept for kept in kept_generations(visit) if kept.id == id]:
        return found[0]
    raise HTTPException(404, f"There is no generation {id}.")


def facts_of(recipe: Recipe) -> dict[str, object]:
    model = recipe.embedding
    return {
        "Model": model.model,
        "Service": model.service.url if model.service else "none",
        "Revision": model.revision[:12],
        "Dimensions": model.dimension,
        "Query prompt": model.query_prompt or "none",
        "Document prompt": model.document_prompt or "none",
    } | _stages(recipe.chunking, recipe.parser, recipe.chunker, recipe.analyser)


def wanted_facts(config: Config) -> dict[str, object]:
    """Returns the facts of the config's recipe that are known without fetching its model."""
    model = config.embedding
    prompts = {"Query prompt": model.query_prompt, "Document prompt": model.document_prompt}
    return (
        {"Model": model.model, "Service": model.url or "none"}
        | ({"Revision": model.revision[:12]} if model.revision else {})
        | {name: prompt or "none" for name, prompt in prompts.items() if prompt is not None}
        | _stages(config.chunking, parse.VERSION, chunk.VERSION, bm25.VERSION)
    )


def _stages(chunking: ChunkingSettings, parser: int, chunker: int, analyser: int) -> dict[str, object]:
    return {
        "Strategy": chunking.strategy,
        "Child tokens": chunking.child_tokens,
        "Parent tokens": chunking.parent_tokens,
        "Parser version": parser,
        "Chunker version": chunker,
        "BM25 version": analyser,
    }
