"""Every operator that `rushlight ops` lists, beside eager PyTorch, for time and peak memory.

The rows of `tables` and the rules of `catalog` turn that list into cases. Each case is exported
once (`exports`), then run (`measure`) and checked (`checks`) in a child with limits (`child`).
"""
