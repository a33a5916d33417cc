"""Every architecture of transformers and each family of timm, shrunk, against eager PyTorch."""
