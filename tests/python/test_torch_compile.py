"""torch.compile(backend="rushlight")."""

import copy

import pytest
import torch
import torchvision
import transformers
from torch import nn

import rushlight
from bench.models import make_lifelike
from rushlight import _dynamo, _piece
from support import BUILD, assert_close, explain, need_backend

pytestmark = pytest.mark.filterwarnings("error:rushlight")


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The programs that the backend makes."""

    def record(*args, real=_piece.compile, **options):
        made.append(real(*args, **options))
        return made[-1]

    made = []
    torch.compiler.reset()
    monkeypatch.setattr(_piece, "compile", record)
    with torch.no_grad():
        yield made


def optimize(model, options=None, **keywords):
    # An installed package is found by name, which .ci/run checks.
    return torch.compile(
        model, backend=_dynamo.backend, options={"threads": 1} | (options or {}), **keywords
    )


def backends(program):
    return [partition["backend"] for partition in explain(program)["partitions"]]


@pytest.mark.slow
def test_resnet50(compiled):
    x = torch.randn(2, 3, 64, 64)
    model = make_lifelike(torchvision.models.resnet50(), (torch.randn(8, 3, 64, 64),))
    assert_close(optimize(model)(x), model(x))
    (program,) = compiled
    assert backends(program) == ["cpu"]
    assert len(program.methods["forward"].inputs) == 2  # and the classifier, which is read once


@pytest.mark.slow
def test_bert_at_any_length(compiled):
    config = transformers.BertConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=48,
    )
    model = make_lifelike(transformers.BertModel(config), (torch.randint(99, (2, 9)),))
    optimized = optimize(model, dynamic=True)
    for length in (9, 14, 5):
        inputs = {
            "input_ids": torch.randint(99, (2, length)),
            "attention_mask": (torch.arange(length) < torch.tensor([[length], [3]])).long(),
        }
        assert_close(optimized(**inputs), model(**inputs))
    (program,) = compiled
    assert backends(program) == ["cpu"]
    assert [node["core"] for node in explain(program)["partitions"][0]["nodes"]].count(
        "attention"
    ) == 2


def test_a_graph_break_with_a_view_across_it(compiled):
    first, second = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1)

    def model(x):
        y = first(x)
        part = y[:, 1:3]
        torch._dynamo.graph_break()
        part.mul_(2)
        return second(y) + part

    x = torch.randn(1, 3, 6, 7)
    assert_close(optimize(model)(x), model(x))
    assert len(compiled) == 2


@torch.library.custom_op("compile_test::by_rows", mutates_args=())
def by_rows(x: torch.Tensor) -> torch.Tensor:
    return x.view(-1, x.shape[-1]).cumsum(0).view(x.shape)


by_rows.register_fake(torch.empty_like)


def test_an_unknown_operator_stays_in_pytorch_and_is_reported(compiled):
    conv, linear = nn.Conv2d(3, 4, 3), nn.Linear(4, 2)

    def model(x):
        return linear(by_rows(conv(x).permute(0, 2, 3, 1)))

    x = torch.randn(2, 3, 6, 7).contiguous(memory_format=torch.channels_last)
    with pytest.warns(UserWarning, match="stay in PyTorch: compile_test.by_rows.default"):
        assert_close(optimize(model)(x), model(x))
    assert len(compiled) == 2


def test_a_refused_part_stays_in_pytorch_and_is_reported():
    x = torch.tensor([1, 2**31], dtype=torch.uint32)
    with pytest.warns(UserWarning, match="(?s)stays in PyTorch.*uint32"):
        assert_close(optimize(lambda x: x.long() + 1)(x), x.long() + 1)


def test_new_weights_are_noticed():
    x, model, other = torch.randn(2, 4), nn.Linear(4, 3), nn.Linear(4, 3)
    optimized = optimize(model)
    assert_close(optimized(x), model(x))
    assert_close(optimize(other)(x), other(x))
    model.load_state_dict(nn.Linear(4, 3).state_dict())
    assert_close(optimized(x), model(x))


def test_writes_that_count_no_version_are_noticed():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(8, 4) + 3
    fast = optimize(model)
    fast(x)
    model.train()(x)
    assert_close(fast.eval()(x), model(x))
    with torch.enable_grad():
        model(x).sum().backward()
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()
    assert_close(fast(x), model(x))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(4096, 16), nn.BatchNorm1d(16)
        self.conv, self.head = nn.Conv1d(16, 16, 3), nn.Linear(16, 4096)
        self.conv.weight.data = torch.randn(3, 32, 16).permute(2, 1, 0)[:, ::2]

    def forward(self, ids):
        return self.head(self.norm(self.conv(self.table(ids).mT)).mean(2))


def test_a_write_to_any_element_is_noticed_and_few_compile_again(compiled):
    model, ids = Tagger().eval(), torch.tensor([[5, 4095, 7, 9]])
    fast = optimize(model)
    for _ in range(2):
        assert_close(fast(ids), model(ids))
        model.table.weight.data[5] = torch.randn(16)
        model.head.weight.detach().numpy()[-1] += 1
    assert len(compiled) == 1
    for tensor in model.state_dict().values():
        tensor.numpy()[(-1,) * tensor.dim()] += 3
        assert_close(fast(ids), model(ids))
    assert len(compiled) == 4


def test_a_literal_tensor_and_a_replaced_parameter():
    layer, x = nn.Linear(3, 3), torch.randn(3)
    fast = optimize(lambda x: layer(x) * torch.tensor([1.0, 2, 3]))
    for _ in range(2):
        assert_close(fast(x), layer(x) * torch.arange(1, 4))
        layer.weight = nn.Parameter(torch.randn(3, 3))


def test_weights_are_inputs_on_an_emulated_gpu(compiled, monkeypatch, tmp_path):
    emulator = BUILD / "emulator" / "librushlight-cuda.so"
    need_backend("cuda")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(_piece.Piece, "_is_worth_compiling_in", lambda *_: False)  # as on a GPU
    model, ids = Tagger().eval(), torch.tensor([[5, 4095, 7, 9]])
    fast = optimize(model, {"backend": "cuda", "plugin": emulator})
    for _ in range(2):
        assert_close(fast(ids), model(ids))
        for tensor in model.state_dict().values():
            tensor.numpy()[(-1,) * tensor.dim()] += 3
    (program,) = compiled
    assert backends(program) == ["cuda"]


def test_quantized_weights_are_compiled_again(compiled):
    model, x = nn.Linear(256, 256), torch.randn(1, 256)
    fast = optimize(model, {"quantize": "dynamic"})
    for _ in range(2):
        assert_close(fast(x), model(x), tolerance=0.05)
        model.weight.data[-1] = x[0]
    assert [len(program.methods["forward"].inputs) for program in compiled] == [1, 1]


@pytest.mark.parametrize("by_option", [False, True])
def test_freezing_is_the_users_choice(by_option):
    model, x = nn.Linear(256, 256), torch.randn(1, 256)
    with torch._inductor.config.patch(freezing=not by_option):
        fast, expected = optimize(model, {"freezing": True} if by_option else {}), model(x)
        fast(x)
        model.weight.data[-1] = x[0]
        assert_close(fast(x), expected)
        model.load_state_dict(nn.Linear(256, 256).state_dict())
        assert_close(fast(x), model(x))


def test_a_mode_is_accepted(compiled):
    x = torch.randn(3)
    fast = torch.compile(lambda x: x.sin(), backend=_dynamo.backend, mode="max-autotune")
    assert_close(fast(x), x.sin())
    assert len(compiled) == 1
    with pytest.raises(Exception, match="Unrecognized mode"):
        torch.compile(lambda x: x.cos(), backend=_dynamo.backend, mode="fastest")(x)


def test_lazy_conjugates_and_aliased_inputs():
    def model(a, b, z):
        return a.mul_(2) + b, z * spectrum

    spectrum = nn.Parameter(torch.randn(3, dtype=torch.cfloat).conj())
    x, z = torch.randn(3), torch.randn(3, dtype=torch.cfloat).conj()
    twin = x.clone()
    assert_close(optimize(model)(x, x, z), model(twin, twin, z))
    assert_close(x, twin)


def test_the_seed_decides_random_results(compiled):
    def model(x):
        return (x.tanh() + torch.randn_like(x)).relu()

    results = []
    for function in model, optimize(model):
        torch.manual_seed(1)
        results.append(function(torch.ones(9)))
    assert_close(*results)
    assert len(compiled) == 2


def test_an_error_names_the_models_own_line():
    table = nn.Embedding(5, 3)
    with pytest.raises(rushlight.Error, match=r"test_torch_compile\.py:\d+.*index 7"):
        optimize(lambda ids: table(ids) + 1)(torch.tensor([7]))


def test_a_buffer_that_changes_is_compiled_for_once(compiled):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x).sin()

    model = Total()
    twin, optimized = copy.deepcopy(model), optimize(model)
    for x in torch.randn(3, 3):
        assert_close(optimized(x), twin(x))
    assert_close(model.total, twin.total)
    assert len(compiled) == 1


def test_gradients_stay_in_pytorch(compiled):
    x, model = torch.randn(2, 4), nn.Linear(4, 3)
    with torch.enable_grad(), pytest.warns(UserWarning, match="no_grad"):
        optimize(model)(x).sum().backward()
    assert_close(model.weight.grad, x.sum(0).expand(3, 4))
    assert not compiled
