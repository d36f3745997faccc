"""Groups children into parents, the passages that a reader is given. Children never depend on them."""

from itertools import groupby

from ragline.pipeline.chunk.children import Child
from ragline.pipeline.chunk.spans import Gap, Seam, pack, render
from ragline.pipeline.chunk.token_counts import Count, count_all

# An upper bound on the tokens that joining two children adds: a blank line, and a changed token or two.
_JOINT = 4


def group_parents(children: list[Child], limit: int, count: Count) -> list[tuple[range, str]]:
    """Returns each parent as the range of its children and its text."""
    seams = [_seam(child) for child in children]
    # These sizes include the context and so are too high: a parent that fits by them needs no count.
    sizes = [child.tokens + _JOINT for child in children]
    # The children of a table or code block that fits a parent are packed as one, whatever their sum.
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
    """Works like `group_parents`, but a page is one parent if it fits, and no parent spans two pages."""
    parents: list[tuple[range, str]] = []
    for _, group in groupby(children, key=lambda child: child.spans[0].part.page):
        page, start = list(group), parents[-1][0].stop if parents else 0
        found = group_parents(page, limit, count)
        if 1 < len(found) <= 8:
            text = render([piece for child in page for piece in child.spans])
            found = [(range(len(page)), text)] if count([text])[0] <= limit else found
        parents += [(range(start + own.start, start + own.stop), text) for own, text in found]
    return parents


def _seam(child: Child) -> Seam:
    """Returns the seam before a child. Inside a block that fits one parent, it is the weakest of all."""
    first = child.spans[0]
    return (Gap.GLUE - 1, first.seam[1]) if first.start and first.part.fits_parent else first.seam
