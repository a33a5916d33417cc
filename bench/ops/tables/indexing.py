"""Gathers, scatters and embeddings."""

from collections.abc import Iterator

from ..data import distinct, distinct_in_rows, flags, full, integers, normal, steps, weight
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    yield from gathers(n)
    yield from scatters(n)
    yield from embeddings(n)


def gathers(n: int) -> Iterator[Row]:
    tokens = 256 * n
    x, mask = normal(tokens, 768), flags(tokens, 768)
    some_rows, some_columns = integers(0, tokens, tokens), integers(0, 768, 512)
    yield Row("index _unsafe_index index_select", x, indices=[some_rows], dim=0, index=some_rows)
    yield Row(
        "index index_select /columns", x, indices=[None, some_columns], dim=1, index=some_columns
    )
    pairs = [integers(0, tokens, 50_000 * n), integers(0, 768, 50_000 * n)]
    yield Row("index /pairs", x, indices=pairs)
    yield Row("index /mask", x, indices=[mask])
    yield Row("index /row-mask", x, indices=[flags(tokens)])
    yield Row("_unsafe_masked_index", x, mask=flags(tokens, 1), indices=[some_rows])
    places = integers(0, 768, tokens, 512)
    yield Row("gather take_along_dim", x, dim=1, index=places, indices=places)
    by_rows = integers(0, tokens, tokens, 1).then("expand", tokens, 768)
    yield Row("gather /rows", x, dim=0, index=by_rows)
    yield Row("take", x, index=integers(0, tokens * 768, 100_000 * n))
    yield Row("masked_select masked_scatter", x, mask=mask)
    yield Row("nonzero nonzero_numpy nonzero_static argwhere where.default", mask, size=50_000 * n)
    yield Row("nonzero /rare", flags(tokens, 768, share=0.01))
    yield Row("one_hot", integers(0, 100, 2000 * n), num_classes=100)
    yield Row("repeat_interleave.self_int", normal(n, 4, 256, 64), repeats=4, dim=1)
    yield Row("repeat_interleave.Tensor", repeats=integers(0, 8, 10_000 * n))
    yield Row("repeat_interleave", normal(tokens, 256), repeats=integers(0, 8, tokens), dim=0)


def scatters(n: int) -> Iterator[Row]:
    tokens = 256 * n
    x, places = normal(tokens, 768), distinct_in_rows(768, tokens, 256)
    yield Row("scatter scatter_add", x, dim=1, index=places, src=normal(tokens, 256), reduce="add")
    yield Row("scatter_reduce", x, dim=1, index=places, src=normal(tokens, 256), reduce="amax")
    yield Row("put", x, index=distinct(tokens * 768, 50_000 * n), source=normal(50_000 * n))
    half, new = distinct(tokens, tokens // 2), normal(tokens // 2, 768)
    yield Row("index_copy index_fill", x, dim=0, index=half, source=new, value=1.0)
    yield Row("index_put _unsafe_index_put", x, indices=[half], values=new)
    yield Row("index_put /mask", x, indices=[flags(tokens, 768)], values=0.0)
    by_rows = distinct(tokens, tokens // 2, 1).then("expand", -1, 768)
    yield Row("scatter.src /rows", x, dim=0, index=by_rows, src=new)

    # Messages along the edges of a graph, into its nodes.
    count, edges = 2708 * n, 10_556 * n
    nodes, messages, targets = normal(count, 64), normal(edges, 64), integers(0, count, edges)
    expanded = integers(0, count, edges, 1).then("expand", edges, 64)
    yield Row("scatter_add /rows", nodes, dim=0, index=expanded, src=messages)
    for kind in "amax", "mean":
        yield Row(
            f"scatter_reduce /rows-{kind}",
            nodes,
            dim=0,
            index=expanded,
            src=messages,
            reduce=kind,
            include_self=False,
        )
    yield Row("scatter_add /degrees", normal(count), dim=0, index=targets, src=normal(edges))
    yield Row("index_add index_reduce", nodes, dim=0, index=targets, source=messages, reduce="amax")
    yield Row("index_put /accumulate", nodes, indices=[targets], values=messages, accumulate=True)
    yield Row(
        "_unsafe_masked_index_put_accumulate",
        nodes,
        mask=flags(edges, 1),
        indices=[targets],
        values=messages,
    )
    yield Row("segment_reduce", messages, reduce="sum", lengths=full(4, edges // 4))


def embeddings(n: int) -> Iterator[Row]:
    table, bags = weight(20_000, 64), 512 * n
    ids, offsets = integers(0, 20_000, 20 * bags), steps(bags, 20)
    yield Row("embedding", weight=weight(4000, 384), indices=integers(0, 4000, 512 * n))
    yield Row("embedding /narrow", weight=weight(20_000, 16), indices=ids)
    yield Row(
        "embedding_renorm",
        normal(4000 * n, 64),
        indices=integers(0, 4000, 512 * n),
        max_norm=1.0,
        norm_type=2.0,
    )
    for operators, mode, factors in [
        ("embedding_bag _embedding_bag _embedding_bag_forward_only", 0, None),
        ("embedding_bag.padding_idx /weighted", 0, normal(20 * bags)),
        ("embedding_bag.padding_idx /mean", 1, None),
        ("embedding_bag.padding_idx /max", 2, None),
    ]:
        yield Row(
            operators,
            weight=table,
            indices=ids,
            offsets=offsets,
            mode=mode,
            per_sample_weights=factors,
            keep=1,
        )
