"""The models' names. Each is a function in the module of `families` that it is listed under."""

FAMILIES = {
    "recommendation": ["dlrm", "retrieval"],
    "graphs": ["gcn", "gat", "graphsage"],
    "images": ["resize_1080p", "fourier_block", "fsrcnn", "swin2sr"],
    "classification": ["resnet18_f16", "convnext", "electra"],
    "detection": ["roi_align", "yolo11", "ssdlite"],
    "segmentation": ["unet3d", "segresnet", "deeplabv3", "segformer", "mobile_sam"],
    "geometry": ["raft", "depth_anything"],
    "diffusion": ["sd_unet", "sd_decoder", "dit"],
    "speech": ["stft_denoiser", "bilstm", "conformer", "hifigan", "wav2vec2"],
    "video": ["s3d", "r2plus1d", "videomae"],
}
CASES = [*(name for names in FAMILIES.values() for name in names), "hifigan-int8"]

# These show whether tuning carries over to other models, so nothing may be tuned on them.
HELD_OUT = [
    "poolformer",
    "ghostnet",
    "yolos",
    "vnet",
    "gin",
    "deep_cross",
    "patchtst",
    "dac_decoder",
    "convbert",
    "taesd",
]

FAMILY_OF = {
    name: family for family, names in {**FAMILIES, "held_out": HELD_OUT}.items() for name in names
}
