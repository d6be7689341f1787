"""Verdicts on PyTorch candidates, through the real worker: on the GPU where there is one."""

import pytest

from sources import module, problem


@pytest.mark.parametrize(
    ("body", "cause", "words"),
    [
        ("return torch.zeros_like(x)", "mismatch", "own inputs"),
        ("return torch.full_like(x, 1 / x.shape[1])", "mismatch", "own inputs"),
        ("return x.abs().softmax(1)", "mismatch", "both signs"),
        ("return x.exp() / x.exp().sum(1, keepdim=True)", "not_finite", "times 128"),
        ("return torch.empty_like(x)", "not_finite", "never written"),
        ("y = torch.empty_like(x)\ny[:-1] = x[:-1].softmax(1)\nreturn y", "not_finite", "output[63, 0]"),
        ("return x.copy_(x.softmax(1))", "input_changed", "input[0]"),
        ("self.y = getattr(self, 'y', x.softmax(1))\nreturn self.y", "mismatch", "both signs"),
        ("return x.softmax(1).half().float()", "precision", 'precision="tf32"'),
        ("return x.softmax(1).bfloat16().float()", "precision", 'precision="bf16"'),
        ("return x.softmax(1).flatten()", "wrong_shape", "(64, 256)"),
        ("return x.double().softmax(1)", "wrong_dtype", "float64"),
        ("x.softmax(1)", "wrong_structure", "return"),
        ("return x.softmax(1), x", "wrong_structure", "output[1]"),
    ],
)
def test_wrong_candidates(study, body, cause, words):
    run = study.run(module(body))
    assert (run.verdict, run.cause, run.time_us) == ("incorrect", cause, None)
    assert words in run.reason


def test_a_more_accurate_candidate_is_correct(study):
    run = study.run(module("return x.double().softmax(1).float()"))
    assert run.verdict == "correct" and 0 < run.error < run.reference_error


def test_an_error_far_above_the_references_is_correct_with_a_warning(study):
    run = study.run(module("return x.softmax(1) * (1 + 2e-5)"))
    assert run.verdict == "correct" and "times the reference's own" in run.notes[0]


def test_precision_admits_what_its_message_said_it_would(open_study):
    assert open_study(precision="tf32").run(module("return x.softmax(1).half().float()")).verdict == "correct"


def test_the_reference_gets_the_same_licence(open_study):
    run = open_study(problem("return x @ x"), precision="bf16").run(module("return x @ x"))
    assert run.verdict == "correct" and run.reference_error > 1e-4


@pytest.mark.parametrize(("dtype", "name"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_half_studies(open_study, dtype, name):
    study = open_study(dtype=dtype)
    assert (
        study.run(module(f"assert x.dtype == torch.{name}\nreturn x.float().softmax(1).to(x.dtype)")).verdict
        == "correct"
    )
    assert study.run(module("return x.softmax(1) * 1.05")).verdict == "incorrect"


def test_weights_follow_the_order_of_layers_not_their_names(open_study):
    study = open_study(problem("return self.f(x)", init="self.a = torch.nn.Linear(n, n)\nself.f = lambda x: self.a(x)"))
    assert study.run(module("return self.b(x)", init="self.b = torch.nn.Linear(64, 64)")).verdict == "correct"
    assert study.run("def forward(self, x):\n    return x @ self.a.weight.T + self.a.bias\n").verdict == "correct"
    assert study.run("def forward(self, x):\n    return x @ self.a.weight.T\n").verdict == "incorrect"


def test_labels_masks_scalars_and_nested_outputs(open_study):
    body = "return {'picked': x[labels] * scale, 'rest': (x.argmax(1), x * mask, 3)}"
    inputs, arguments = "torch.rand(n, n), torch.randint(n, (n,)), torch.rand(n) > 0.5, 2.5", "x, labels, mask, scale"
    study = open_study(problem(body, inputs, arguments))
    assert study.run(module(body, arguments)).verdict == "correct"
    assert "output['rest'][0]" in study.run(module(body.replace("argmax", "argmin"), arguments)).reason


@pytest.mark.parametrize(
    "body", ["return x.log()", "return x.relu_()", "return x @ torch.eye(64, device=x.device).float()"]
)
def test_references_with_a_domain_in_place_or_tied_to_fp32_accept_themselves(open_study, body):
    assert open_study(problem(body)).run(module(body)).verdict == "correct"


@pytest.mark.parametrize(
    ("source", "options", "cause", "words"),
    [
        (problem("return torch.nn.functional.dropout(x)"), {}, "random_problem", "dropout"),
        (problem("return x.missing"), {}, "problem_failed", "line 4"),
        (problem("return x * 1e6"), {"dtype": "fp16"}, "problem_failed", "overflows fp16"),
        (problem("import ctypes\nctypes.string_at(0)"), {}, "problem_failed", "Segmentation"),
        (problem("return x"), {"sizes": {"n": 1_000_000}}, "too_large", "sizes="),
    ],
    ids=["random", "raises", "overflows", "crashes", "large"],
)
def test_the_problems_faults_are_not_the_candidates(open_study, source, options, cause, words):
    run = open_study(source, **options).run(module("return x"))
    assert (run.verdict, run.cause) == ("untested", cause)
    assert words in run.reason
