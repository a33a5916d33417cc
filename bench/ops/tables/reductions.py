"""Reductions, scans, selection, distances and losses."""

from collections.abc import Iterator

import torch

from ..data import (
    ascending,
    flags,
    grown,
    integers,
    label_sets,
    normal,
    signs,
    steps,
    uniform,
    untied,
    weight,
)
from ..row import Row


def rows(n: int) -> Iterator[Row]:
    yield from reductions(n)
    yield from scans(n)
    yield from selection(n)
    yield from distances(n)
    yield from losses(n)


def reductions(n: int) -> Iterator[Row]:
    shape = 256 * n, 768
    x, maps = normal(*shape), normal(n, 64, 56, 56)
    yield Row(
        """sum mean nansum nanmean amax amin aminmax max min argmax argmin std var std_mean
        var_mean logsumexp special_logsumexp frobenius_norm linalg_vector_norm linalg__powsum""",
        x,
        dim=1,
    )
    yield Row("norm.*dtype", x, p=2, dim=1, dtype=torch.float32)
    yield Row("norm", x, p=2, dim=1)
    yield Row("linalg_norm.ord_str linalg_matrix_norm.str_ord", x, ord="fro")
    yield Row("linalg_norm linalg_matrix_norm", x, ord=1)
    yield Row("prod", uniform(0.999, 1.001, *shape), dim=1)
    yield Row("all _is_all_true", flags(*shape, share=0.999), dim=1)
    yield Row("any _is_any_true", flags(*shape, share=0.001), dim=1)
    yield Row("count_nonzero", flags(*shape), dim=1)
    yield Row("sum_to_size", x, size=[1, 768])
    yield Row("renorm", x, p=2, dim=0, maxnorm=1)
    usual = "sum.dim_IntList mean.dim amax argmax max.dim var.correction linalg_vector_norm"
    yield Row(f"{usual} /columns", x, dim=0)
    yield Row(f"{usual} /short", normal(65536 * n, 3), dim=1)
    yield Row(f"{usual} /float64", x.to(torch.float64), dim=1)
    yield Row("sum.dim_IntList mean.dim amax argmax /bfloat16", x.to(torch.bfloat16), dim=1)
    yield Row("mean.dim amax var.correction /pixels", maps, dim=[2, 3])
    yield Row("mean.dim argmax /channels", normal(n, 21, 128, 128), dim=1)
    yield Row("argmax /vocabulary", normal(n, 150_000), dim=1)
    yield Row("sum.default amax /int64", integers(0, 100, *shape))
    yield Row("sum.default /uint8", integers(0, 256, 1080 * n, 1920, 3).to(torch.uint8))
    yield Row("sum.default /bool", flags(1080 * n, 1920))

    scores = normal(12 * n, 128, 128)
    yield Row(
        "softmax _softmax _safe_softmax log_softmax _log_softmax special_*softmax", scores, dim=2
    )
    yield Row("_softmax_backward_data", scores, dim=2, input_dtype=torch.float32)
    yield Row("softmax log_softmax /channels", normal(n, 21, 128, 128), dim=1)
    yield Row("softmax log_softmax /vocabulary", normal(n, 150_000), dim=1)
    yield Row("softmax /short", normal(50_000 * n, 4), dim=1)
    yield Row("softmax /float64", scores.to(torch.float64), dim=2)
    yield Row("softmax /bfloat16", scores.to(torch.bfloat16), dim=2)


def scans(n: int) -> Iterator[Row]:
    shape = 256 * n, 768
    x = normal(*shape)
    yield Row("cumsum cummax cummin logcumsumexp diff", x, dim=1)
    yield Row("cumprod", uniform(0.99, 1.01, *shape), dim=1)
    yield Row("cumsum cummax logcumsumexp /columns", x, dim=0)
    yield Row("cumsum /long", uniform(0, 1, 200_000 * n), dim=0)
    yield Row("cumsum /int64", integers(0, 2, *shape), dim=1)
    yield Row("cumsum /float64", x.to(torch.float64), dim=1)
    yield Row("trapezoid trapz cumulative_trapezoid", x)
    yield Row("gradient.tensorarray*", x, spacing=steps(768, 0.5), dim=1)
    yield Row("gradient", x, spacing=0.5, dim=1)


def selection(n: int) -> Iterator[Row]:
    x, long = untied(64 * n, 768), untied(200_000 * n)
    yield Row("sort argsort msort median nanmedian kthvalue", x, dim=1, k=100, stable=True)
    yield Row("quantile nanquantile", x, q=0.9, dim=1)
    yield Row("mode", integers(0, 50, 64 * n, 768), keep=1)
    yield Row("topk", untied(4 * n, 50_000), k=50)
    yield Row("topk /retrieval", long, k=100)
    yield Row("topk /experts", untied(2048 * n, 64), k=2)
    yield Row("topk /neighbours", untied(256 * n, 1024), k=20, largest=False)
    yield Row("sort.default kthvalue /long", long, k=1000)
    yield Row("sort.default /short", untied(8192 * n, 8))
    yield Row("sort.stable /int64", integers(0, 10_000, 50_000 * n), stable=True)

    ids = integers(0, 5000 * n, 50_000 * n)
    yield Row("_unique _unique2", ids, return_inverse=True, return_counts=True)
    yield Row("unique_consecutive", ascending(ids), return_inverse=True, return_counts=True)
    voxels = integers(0, 16, 5000 * n, 3)
    yield Row("unique_dim", voxels, dim=0, return_inverse=True, return_counts=True)
    yield Row("unique_consecutive /rows", voxels, dim=0, return_inverse=True, return_counts=True)
    yield Row("bincount", ids)
    values, edges = normal(200_000 * n), ascending(normal(256))
    yield Row("histogram.bins_tensor", values, bins=edges)
    yield Row("histc histogram", values, bins=256, min=-4, max=4, range=[-4.0, 4.0])
    points = normal(50_000 * n, 2)
    yield Row("histogramdd.TensorList_bins", points, bins=[ascending(normal(33))] * 2)
    yield Row("histogramdd.int_bins", points, bins=32)
    yield Row("histogramdd", points, bins=[32, 32])
    yield Row("bucketize.Scalar", boundaries=ascending(normal(256 * n)))
    yield Row("bucketize", values, boundaries=edges)
    yield Row("searchsorted", normal(10_000 * n), sorted_sequence=ascending(normal(10_000 * n)))
    yield Row(
        "searchsorted.Tensor /rays",
        normal(1024 * n, 128),
        sorted_sequence=ascending(normal(1024 * n, 64)),
    )
    yield Row("isin", ids, test_elements=integers(0, 5000 * n, 2000 * n), scalar=7)


def distances(n: int) -> Iterator[Row]:
    x, queries, bank = normal(256 * n, 768), normal(196, 384), normal(1000 * n, 384)
    yield Row("cdist _cdist_forward", x1=queries, x2=bank, p=2.0)
    yield Row("cdist /manhattan", x1=normal(196, 64), x2=normal(1000 * n, 64), p=1.0)
    yield Row("cdist /points", x1=normal(512, 3), x2=normal(1024 * n, 3))
    yield Row("pdist _pdist_forward", normal(grown(400, n), 128))
    yield Row("dist pairwise_distance cosine_similarity linalg_vecdot", x)
    yield Row(
        "cosine_similarity /all-pairs", x1=normal(32, 1, 384), x2=normal(1, 256 * n, 384), dim=2
    )


def losses(n: int) -> Iterator[Row]:
    count = 256 * n
    x, labels = normal(count, 768), integers(0, 768, count)
    yield Row("l1_loss mse_loss smooth_l1_loss huber_loss triplet_margin_loss", x)
    yield Row(
        "binary_cross_entropy* kl_div poisson_nll_loss",
        uniform(0.01, 0.99, count, 768),
        reduction=1,
    )
    yield Row(
        "soft_margin_loss hinge_embedding_loss margin_ranking_loss", x, target=signs(count, 768)
    )
    yield Row("cosine_embedding_loss", x, target=signs(count))
    yield Row("cross_entropy_loss nll_loss nll_loss_nd multi_margin_loss", x, target=labels)
    yield Row("nll_loss2d", normal(n, 21, 128, 128), target=integers(0, 21, n, 128, 128))
    yield Row(
        "multilabel_margin_loss*",
        normal(count, 80),
        target=label_sets(count, 80, 3),
        reduction=1,
        keep=1,
    )
    yield Row(
        "torch_nn::_linear_cross_entropy_*",
        normal(count, 256),
        linear_weight=weight(2000, 256),
        target=labels,
        reduction="mean",
        ignore_index=-100,
        label_smoothing=0.0,
        batch_chunk_size=64,
        acc_policy="accurate",
        acc_dtype=torch.float32,
        keep=1,
    )
