"""The command that scores retrieval."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ragline.cli.common import ConfigOption, JsonOption, opened, say

if TYPE_CHECKING:
    from ragline.schemas.evaluation import Evaluation, Worse

commands = typer.Typer()

_NAMES = {"recall": "recall", "mrr": "MRR", "ndcg": "nDCG", "evidence_recall": "evidence"}


@commands.command("eval")
def evaluate(
    golden: Annotated[Path, typer.Argument(help="JSON Lines: queries, and the documents that answer them.")],
    generation: Annotated[
        list[int] | None,
        typer.Option(metavar="ID", help="Default: the live one. Repeat it to compare with the first."),
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, max=1000, help="How many hits count.")] = 10,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score retrieval on a golden set, and compare generations."""
    with opened(config) as api:
        from ragline.cli import show

        show.report(api.evaluate(golden, generations=generation or (), top_k=top_k), _show, as_json)


def _show(evaluation: "Evaluation") -> None:
    from ragline.cli.show import lines

    say(f"Queries: {evaluation.queries:,}. Top {evaluation.top_k}.")
    say(f"{'generation':<16}{''.join(f'{name:>10}' for name in _NAMES.values())}  model", bold=True)
    for scores in evaluation.generations:
        figures = "".join(f"{_figure(getattr(scores, name)):>10}" for name in _NAMES)
        say(f"{f'{scores.generation} ({scores.state})':<16}{figures}  {scores.embedding_model}")
    first = evaluation.generations[0].generation
    for scores in evaluation.generations:
        id = scores.generation
        if scores.stale_documents:
            say("", f"Generation {id} is behind the ledger on {scores.stale_documents:,} documents.")
        sections = {
            f"Worse in generation {id} than in {first}": [_change(worse) for worse in scores.worse],
            f"Labelled, but not in generation {id}": scores.not_indexed,
            f"Labelled, but closed to the query's tenant and principals in {id}": scores.not_readable,
        }
        for title, items in sections.items():
            if items:
                say("", f"{title} ({len(items):,}):", bold=True)
                lines([f"  {item}" for item in items])


def _change(worse: "Worse") -> str:
    moves = (
        f"{_NAMES[name]} {_figure(old)} -> {_figure(new)}"
        for (name, old), (_, new) in zip(worse.before, worse.after, strict=True)
        if old != new
    )
    return f"{worse.query}  ({', '.join(moves)})"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
