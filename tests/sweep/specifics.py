"""What some architectures need that no name shows: settings that checkpoints give, and inputs."""

import torch

WIDE_ROPE = {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
FEW_FILTERS = {"num_filters": 4, "depths": [1] * 7}
SMALL_PERCEIVER = {
    "d_latents": 64,
    "d_model": 64,
    "num_latents": 8,
    "num_self_attends_per_block": 2,
}
IMAGE_TOKEN = {"image_token_index": 999}


def hybrid():
    layers = ["mamba", "hybrid", "mamba", "hybrid"]
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
    return {**sizes, "num_hidden_layers": 4, "layers_block_type": layers, "n_mamba_heads": 2}


SETTINGS = {
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1]},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["mamba", "attention"]},
    "blip-2": IMAGE_TOKEN,
    "instructblip": IMAGE_TOKEN,
    "instructblipvideo": {"video_token_index": 999},
    "cohere_compass": {"text_config": {"rope_parameters": WIDE_ROPE}},
    "cohere_compass_text": {"rope_parameters": WIDE_ROPE},
    "dbrx": {
        "d_model": 128,
        "n_heads": 2,
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"ffn_hidden_size": 128, "hidden_size": 128},
    },
    "perceiver": SMALL_PERCEIVER,
    "timm_backbone": {"backbone": "resnet10t", "use_pretrained_backbone": False},
    "vibevoice_acoustic_tokenizer": FEW_FILTERS,
    "xmod": {"default_language": "en_XX"},
    "zamba": hybrid(),
    "zamba2": hybrid(),
}


def patches(config):
    vision = getattr(config, "vision_config", config)
    return {
        "pixel_values": torch.randn(1, 16, 3 * vision.patch_size**2),
        "pixel_attention_mask": torch.ones(1, 16, dtype=torch.long),
        "spatial_shapes": torch.tensor([[4, 4]]),
    }


def placed_patches(config):
    positions = torch.cartesian_prod(torch.arange(6), torch.arange(6))
    pixels = torch.rand(1, 36, 3 * config.patch_size**2)
    return {"pixel_values": pixels, "pixel_position_ids": positions[None]}


def steps(config):
    return {
        "states": torch.randn(1, 4, config.state_dim),
        "actions": torch.randn(1, 4, config.act_dim),
        "returns_to_go": torch.randn(1, 4, 1),
        "timesteps": torch.arange(4)[None],
    }


def prompted_picture(config):
    height, width = config.image_size
    names = "pixel_values", "prompt_pixel_values", "prompt_masks"
    return {name: torch.randn(1, 3, height // 2, width) for name in names}


def queries(config):
    return {
        "query_embeds": torch.randn(1, 4, config.hidden_size),
        "encoder_hidden_states": torch.randn(1, 9, config.encoder_hidden_size),
    }


# Each is a function of the configuration. Text is added, if the model takes any.
MEDIA = {
    "blip_2_qformer": queries,
    "decision_transformer": steps,
    "gemma3n_audio": lambda config: {
        "audio_mel": torch.randn(1, 64, config.input_feat_size),
        "audio_mel_mask": torch.zeros(1, 64, dtype=torch.bool),
    },
    "gemma4_vision": placed_patches,
    "idefics": lambda config: {
        "pixel_values": torch.randn(1, 1, 3, *[config.vision_config.image_size] * 2),
        "image_attention_mask": torch.ones(1, 12, 1, dtype=torch.bool),
    },
    "seggpt": prompted_picture,
    "siglip2": patches,
    "siglip2_vision_model": patches,
    "timesfm": lambda config: {
        "past_values": torch.randn(2, config.context_length),
        "past_values_padding": torch.zeros(2, config.context_length),
        "freq": torch.zeros(2, 1, dtype=torch.long),
    },
}
