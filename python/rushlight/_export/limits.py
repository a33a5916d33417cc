"""How many tokens a model can hold."""

from .._errors import Error
from .source import Source

FIELDS = "max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions"


def _pin_rotations(source: Source) -> list[int]:
    """Some rotary angles change once a text passes a length. Below it they are constants."""
    limits = []
    for module in source.model.modules():
        kind = getattr(module, "rope_type", None)
        if kind == "longrope":
            limits.append(module.config.rope_parameters["original_max_position_embeddings"])
        if kind in ("longrope", "dynamic"):
            module.rope_type = "default"
    return limits


def context_of(source: Source, asked: int | None, usual: int, known: int | None = None) -> int:
    config = source.model.config.get_text_config(decoder=True)
    limits = [getattr(config, field, None) or 0 for field in FIELDS] + _pin_rotations(source)
    limits.append(known or 0)
    for module in source.model.modules():
        # A table of positions may keep its first rows for padding.
        table = getattr(module, "position_embeddings", None)
        if getattr(table, "padding_idx", None) is not None:
            limits.append(table.num_embeddings - table.padding_idx - 1)  # type: ignore[union-attr]
    limit = min((limit for limit in limits if limit > 1), default=None)
    if asked and limit and asked > limit:
        raise Error(f"--context is {asked}, and the model holds at most {limit} tokens")
    return asked or min(usual, limit or usual)
