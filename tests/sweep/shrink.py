"""Makes a transformers configuration small, by the names of its fields."""

import copy
import inspect
import itertools
import re

from transformers import CONFIG_MAPPING, PreTrainedConfig

from sweep import specifics

VOCABULARY = 1000
HEADS = re.compile(r"(^|_)(n|num)_?(\w+_)?heads?$|attention_heads$")
SHARED_HEADS = re.compile(r"key_value|kv|query_groups")
WIDTH = re.compile(r"^(hidden_size|d_model|n_embd|embed_dim|dim|emb_dim|hidden_dim)$")
ANY_WIDTH = re.compile(r"(size|dim|dims|channels|d_model|n_embd|width|features)$")
NO_WIDTH = re.compile(r"vocab|image|window|chunk|patch|block|head|kv|codebook|mel|position")
INNER_WIDTH = re.compile(
    r"intermediate_size|ffn_(hidden_)?(dim|size)|^d_(ff|inner)$|^n_inner$|lora_rank$"
)
DEPTH = re.compile(r"(^|_)(n|num)_(\w+_)?layers?$|^(en|de)coder_layers$|^depth$|^num_blocks$")
EXPERTS = re.compile(r"^(moe_)?(n|num)_(local_|routed_)?experts$")
CHOSEN_EXPERTS = re.compile(r"experts_per_tok|^(moe_)?top_?k(_experts)?$|^moe_k$")
SPECIAL_TOKEN = re.compile(r"(token_id|token_index|pad_index|_token_idx)$")
GAPS = {EXPERTS: 8, CHOSEN_EXPERTS: 2, re.compile("^n_shared_experts$"): 1}
GAPS[re.compile("^moe_intermediate_size$")] = 64


def parts_of(config):
    yield config
    for value in vars(config).values():
        if isinstance(value, PreTrainedConfig):
            yield from parts_of(value)


def numbers(config, pattern):
    return {k: v for k, v in vars(config).items() if type(v) is int and pattern.search(k)}


def cap(config, pattern, most):
    for name, value in numbers(config, re.compile(pattern)).items():
        setattr(config, name, min(value, most))


def needed_by(kind):
    fields = inspect.signature(CONFIG_MAPPING[kind]).parameters
    settings = copy.deepcopy(specifics.SETTINGS.get(kind, {}))
    return {"prediction_length": 8, **settings} if "prediction_length" in fields else settings


def fill_gaps(config):
    """Some fields have no default, since every checkpoint sets them."""
    for part in parts_of(config):
        given = vars(part)
        if "vocab_size" in given:
            part.vocab_size = part.vocab_size or VOCABULARY
        if given.get("num_key_value_heads", 0) is None:
            part.num_key_value_heads = part.num_attention_heads
        if given.get("head_dim", 0) is None and given.get("num_attention_heads"):
            part.head_dim = part.hidden_size // part.num_attention_heads
        if given.get("layer_types", 0) is None:
            part.layer_types = ["full_attention"] * part.num_hidden_layers
        if given.get("vocabulary_map", 0) is None:
            part.vocabulary_map = {"<image>": 3}
        for name, (pattern, number) in itertools.product(list(given), GAPS.items()):
            if given[name] is None and pattern.search(name):
                setattr(part, name, number)


def cut_tables(config):
    """Vocabularies, positions and experts."""
    spare_ids, new_ids = itertools.count(VOCABULARY - 1, -1), {}
    for part in parts_of(config):
        cap(part, r"vocab_size(_per_layer_input)?$", VOCABULARY)
        cap(part, r"max_position_embeddings$", 4096)
        cap(part, EXPERTS, 8)
        cap(part, CHOSEN_EXPERTS, 2)
        cap(part, r"^(n_group|topk_group)$", 2)
        cap(part, r"chunk_size$", 16)
        cap(part, r"n_groups$|^upsample_groups$", 1)
        cap(part, r"hash_byte_group_vocab$", VOCABULARY)
        for name, value in numbers(part, SPECIAL_TOKEN).items():
            if value >= VOCABULARY:
                setattr(
                    part, name, new_ids.get(value) or new_ids.setdefault(value, next(spare_ids))
                )


def cut_widths(config):
    """Two heads of their old size. Fields that were equal, in any part, stay equal."""
    narrower = {}
    for part in parts_of(config):
        heads = [v for k, v in numbers(part, HEADS).items() if not SHARED_HEADS.search(k)]
        for width in numbers(part, WIDTH).values():
            head = width // heads[0] if heads and heads[0] and width % heads[0] == 0 else 64
            head = vars(part).get("head_dim") or head
            narrower.setdefault(width, min(width, 2 * head))
    for part in parts_of(config):
        most_heads = max(numbers(part, HEADS).values(), default=0)
        for name, value in numbers(part, HEADS).items():
            shared = SHARED_HEADS.search(name) and value < most_heads
            setattr(part, name, min(value, 1 if shared else 2))
        # A state-space layer's heads divide a width of its own.
        for name, size in numbers(part, re.compile("^mamba_d_head$|^head_dim$")).items():
            heads = "mamba_n_heads" if name != "head_dim" else "num_heads"
            expand = vars(part).get("mamba_expand") or vars(part).get("expand")
            if heads in vars(part) and type(expand) is int:
                width = expand * narrower.get(part.hidden_size, part.hidden_size)
                setattr(part, heads, max((vars(part).get("mamba_d_ssm") or width) // size, 1))
        for name, value in numbers(part, ANY_WIDTH).items():
            if value in narrower and not NO_WIDTH.search(name):
                setattr(part, name, narrower[value])
        cap(part, INNER_WIDTH, 128)


def cut_depths(config):
    """Two layers, or one of each kind where a list gives their kinds."""
    for part in parts_of(config):
        for name, depth in numbers(part, DEPTH).items():
            if depth <= 2:
                continue
            lists = {k: v for k, v in vars(part).items() if isinstance(v, list | tuple)}
            lists = {k: v for k, v in lists.items() if len(v) == depth}
            kinds = [repr([v[i] for v in lists.values()]) for i in range(depth)]
            kept = sorted({0, 1, *map(kinds.index, kinds)})[:4]
            for key, values in lists.items():
                setattr(part, key, [values[i] for i in kept])
            setattr(part, name, 0 if "shared" in name else len(kept))
        cap(part, r"first_k_dense_replace$", 1)
        if isinstance(depths := vars(part).get("depths"), list | tuple):
            part.depths = [min(depth, 2) if type(depth) is int else depth for depth in depths]


def cut_images(config):
    for part in parts_of(config):
        size, patch = vars(part).get("image_size"), vars(part).get("patch_size")
        if type(size) is type(patch) is int and patch >= 14:
            part.image_size = min(size, 8 * patch)


def split_angles(config):
    """Rotary angles that time, height and width share, by default in a way that fits no head."""
    for part in parts_of(config):
        rope = vars(part).get("rope_parameters")
        if rope and "rope_type" in rope and hasattr(part, "vocab_size"):
            head = vars(part).get("head_dim") or part.hidden_size // part.num_attention_heads
            angles = int(head * rope.get("partial_rotary_factor", 1)) // 2
            rope["mrope_section"] = [angles - 2 * (angles // 3), angles // 3, angles // 3]


# A field may depend on another in a way that its name does not show, so each later try cuts less.
TRIES = [
    (fill_gaps, cut_tables, cut_widths, cut_depths, cut_images),
    (fill_gaps, cut_tables, cut_widths, cut_depths, split_angles),
    (cut_tables, cut_widths, cut_depths),
    (fill_gaps, cut_tables, cut_widths),
    (fill_gaps, cut_tables, cut_depths),
    (cut_tables,),
    (cut_depths,),
    (),
]
