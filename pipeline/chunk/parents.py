"""Groups children into the passages that a reader is handed. Children never depend on this."""

from itertools import groupby

from ragline.pipeline.chunk.children import Child
from ragline.pipeline.chunk.pack import Gap, Seam, pack
from ragline.pipeline.chunk.spans import render
from ragline.pipeline.chunk.token_counts import Count, count_all

# More than joining two children adds: a blank line, and a changed token or two at the joint.
_JOINT = 4


def group_parents(children: list[Child], limit: int, count: Count) -> list[tuple[range, str]]:
    """Each parent's children and text."""
    seams = [_seam(child) for child in children]
    # Generous sizes, context and all, so that a parent within the limit by them needs no count of its own.
    sizes = [child.tokens + _JOINT for child in children]
    # A table or fence that fits is proposed whole, whatever its pieces add up to.
    starts = [at for at, seam in enumerate(seams) if at == 0 or seam[0] >= Gap.GLUE]
    ends = [*starts[1:], len(children)]
    units = [sum(sizes[start:end]) for start, end in zip(starts, ends, strict=True)]
    ranges = pack(units, [limit] * len(units), [seams[start] for start in starts])
    pending = [range(starts[first], ends[last - 1]) for first, last in ranges]
    done: dict[range, str] = {}
    while pending:
        for group in pending:
            done[group] = render([piece for at in group for piece in children[at].spans])
        unsure = [group for group in pending if len(group) > 1 and sum(sizes[at] for at in group) > limit]
        pending = []
        for group, tokens in zip(unsure, count_all((done[group] for group in unsure), count), strict=True):
            if tokens > limit:
                del done[group]
                cut = max(group[1:], key=seams.__getitem__)
                pending += [range(group.start, cut), range(cut, group.stop)]
    return sorted(done.items(), key=lambda parent: parent[0].start)


def page_parents(children: list[Child], limit: int, count: Count) -> list[tuple[range, str]]:
    """As `group_parents`, but a page is one parent if it fits, and no parent spans two."""
    parents: list[tuple[range, str]] = []
    for _, group in groupby(children, key=lambda child: child.spans[0].part.page):
        page, start = list(group), parents[-1][0].stop if parents else 0
        found = group_parents(page, limit, count)
        if 1 < len(found) <= 8:
            text = render([piece for child in page for piece in child.spans])
            found = [(range(len(page)), text)] if count([text])[0] <= limit else found
        parents += [(range(start + it.start, start + it.stop), text) for it, text in found]
    return parents


def _seam(child: Child) -> Seam:
    first = child.spans[0]
    return (Gap.GLUE - 1, first.seam[1]) if first.start and first.part.fits_parent else first.seam
