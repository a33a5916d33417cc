"""Guesses inputs for a transformers model from the names that its `forward` takes."""

import inspect
import itertools

import torch

from sweep import specifics
from sweep.shrink import parts_of

TOKENS = 12


def field(config, *names, default=None):
    """The first of these that is set, looking in the parts for other media before the text's."""
    parts = sorted(parts_of(config), key=lambda part: hasattr(part, "vocab_size"))
    found = (getattr(part, name, None) for name in names for part in parts)
    return next((value for value in found if value is not None), default)


def pair(size):
    if isinstance(size, dict):
        return size["height"], size["width"]
    return (size, size) if isinstance(size, int) else (size[0], size[-1])


def words(config, batch, length=TOKENS):
    vocabulary = getattr(config.get_text_config(), "vocab_size", None) or 100
    ids = torch.randint(min(5, vocabulary - 1), min(vocabulary, 100), (batch, length))
    end = getattr(config.get_text_config(), "eos_token_id", None)
    if type(end) is int and end < vocabulary:
        ids[ids == end] += 1
        ids[:, -1] = end
    return ids


def pictures(config, takes):
    channels = field(config, "num_channels", "in_channels", default=3)
    size = pair(field(config, "image_size", default=128))
    patch = pair(field(config, "patch_size", default=16))[0]
    frames = field(config, "num_frames", default=2)
    if takes & {"image_grid_thw", "grid_thw"}:
        width = (
            channels * patch**2 * field(config, "temporal_patch_size", "patch_temporal", default=1)
        )
        grid = torch.tensor([[1, 4, 4]])
        name = "pixel_values" if "pixel_values" in takes else "hidden_states"
        for patches in torch.randn(16, width), torch.randn(16, channels, patch, patch):
            yield {name: patches, min(takes & {"image_grid_thw", "grid_thw"}): grid}
    sizes = {"image_sizes": torch.tensor([size])} if "image_sizes" in takes else {}
    sizes |= (
        {"task_inputs": words(config, 1, config.task_seq_len)} if "task_inputs" in takes else {}
    )
    if "flattened_patches" in takes:
        yield {"flattened_patches": torch.rand(1, 8, 2 + field(config, "patch_embed_hidden_size"))}
    for name in sorted(takes & {"pixel_values", "pixel_values_videos"}):
        for leading in ((1,), (1, 1), (1, frames), (1, 3), (1, 5)):
            yield {name: torch.randn(*leading, channels, *size), **sizes}
    if "pixel_values" in takes:
        if sizes:
            yield {"pixel_values": torch.randn(1, channels, *size)}
        yield {"pixel_values": torch.randn(1, channels, 384, 384)}
        yield {"pixel_values": torch.randn(1, 2, channels, 64, 64)}


def sounds(config, takes, first_widths):
    bins = field(config, "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
    bins = bins or field(config, "feature_size", "input_dim", default=80)
    frames = 2 * field(config, "max_source_positions", default=32)
    if "input_values" in takes:
        yield {"input_values": torch.randn(1, 3840)}
        yield {"input_values": torch.randn(1, 1, 3840)}
        yield {"input_values": torch.randn(1, field(config, "max_length", default=64), bins)}
    if "input_features" in takes:
        for shape in ((64, bins), (bins, frames), (1, 64, bins)):
            yield {"input_features": torch.randn(1, *shape)}
        for width in first_widths:
            yield {"input_features": torch.randn(1, 64, width)}
            yield {"input_features": torch.randn(1, width, 64)}
        for name in sorted(takes & {"input_features_mask", "feature_attention_mask"}):
            for shape, length in ((bins, frames), frames), ((64, bins), 64):
                mask = torch.ones(1, length, dtype=torch.long)
                yield {"input_features": torch.randn(1, *shape), name: mask}


def series(config, takes):
    length = field(config, "context_length", default=64)
    if "past_values" in takes:
        yield {
            "past_values": torch.randn(2, length, field(config, "num_input_channels", default=1))
        }
        yield {"past_values": torch.randn(2, length)}
    if "past_time_features" in takes:
        length += max(config.lags_sequence)
        past, future = torch.randn(2, length), torch.randn(2, config.prediction_length)
        yield {
            "past_values": past,
            "past_time_features": torch.randn(*past.shape, 0),
            "past_observed_mask": torch.ones_like(past),
            "future_values": future,
            "future_time_features": torch.randn(*future.shape, 0),
        }


def with_text(config, takes, media, placeholders=None):
    """Without other media there are two texts, of which one is padded."""
    inputs, batch = dict(media), 1 if media else 2
    if "input_ids" in takes:
        ids = words(config, batch)
        if placeholders is not None:
            ids = torch.cat([ids[:, :2], placeholders[None], ids[:, 2:]], 1)
        inputs["input_ids"] = ids
        if "attention_mask" in takes:
            inputs["attention_mask"] = torch.ones_like(ids)
            inputs["attention_mask"][1:, -3:] = 0
        if "bbox" in takes:
            inputs["bbox"] = torch.randint(100, (*ids.shape, 4)).sort().values
        if "mm_token_type_ids" in takes and placeholders is not None:
            inputs["mm_token_type_ids"] = (ids == placeholders[0]).long()
        if "image_embeds_position_mask" in takes and media:
            inputs["input_ids"] = ids = words(config, 1, config.latent_query_num + 4)
            inputs["attention_mask"] = torch.ones_like(ids)
            inputs["image_embeds_position_mask"] = (torch.arange(ids.shape[1]) >= 4)[None]
        if "visual_feats" in takes:
            inputs["visual_feats"] = torch.randn(batch, 5, config.visual_feat_dim)
            inputs["visual_pos"] = torch.rand(batch, 5, config.visual_pos_dim)
    for name in sorted(takes & {"decoder_input_ids", "qformer_input_ids"}):
        inputs[name] = words(config, batch)
    return inputs


def placeholders_for(model, media):
    """The text has one special token for each vector that a picture or sound gives."""
    kind = "image" if any(name.startswith("pixel") for name in media) else "audio"
    token = field(model.config, f"{kind}_token_id", f"{kind}_token_index")
    owners = (model, getattr(model, "model", None))
    encoders = [getattr(owner, f"get_{kind}_features", None) for owner in owners]
    if token is None or not any(encoders):
        return None
    if queries := getattr(model.config, "num_query_tokens", None):
        return torch.full((queries,), token)
    features = next(filter(None, encoders))(**media)
    features = getattr(features, "pooler_output", features)
    count = sum(part.numel() // part.shape[-1] for part in features)
    return torch.full((max(count, 1),), token)


def guesses(model):
    """Functions that each make keyword arguments, or fail; the most complete first."""
    config = model.config
    takes = set(inspect.signature(model.forward).parameters)
    widths = (getattr(m, "in_features", getattr(m, "in_channels", 0)) for m in model.modules())
    first_widths = list(itertools.islice(filter(None, widths), 2))
    seen, heard = list(pictures(config, takes)), list(sounds(config, takes, first_widths))
    own = [make(config) for kind, make in specifics.MEDIA.items() if kind == config.model_type]
    for media in itertools.chain(own, seen, heard, series(config, takes)):
        yield lambda m=media: with_text(config, takes, m, placeholders_for(model, m))
        yield lambda m=media: with_text(config, takes - {"input_ids"}, m)
    if "input_ids" in takes:
        yield lambda: with_text(config, takes, {})
