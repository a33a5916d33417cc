"""The wide benchmark: many kinds of model, beside ONNX Runtime, OpenVINO and eager PyTorch.

`catalog` names the models and `families` builds them. `convert` puts each in the cache, once, in
every runtime's form. The timing is that of `bench.peers`, and `summary` prints it.
"""
