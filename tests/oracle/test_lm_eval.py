"""lm-eval gives a model the same scores through the server as through transformers."""

import json

import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

from serving import Server

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "a small dog"]),
    ("Cloth is woven on a", ["loom", "cloud", "piano"]),
    ("One, two, three,", ["four", "nine", "naïve 🦀"]),
    ("Water freezes at zero degrees", ["Celsius", "of freedom", "north"]),
]
TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0},
    "score": {
        "output_type": "loglikelihood_rolling",
        "doc_to_target": "text",
        "metric_list": [{"metric": "word_perplexity"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": "text",
        "generation_kwargs": {"until": [".", "\n"], "max_gen_toks": 4, "do_sample": False},
    },
}


@pytest.fixture(scope="module")
def responses(treadle, real_model, tmp_path_factory):
    """For each task, what the server and what transformers answered to each of its requests."""
    folder = tmp_path_factory.mktemp("task")
    data = folder / "questions.jsonl"
    data.write_text(
        "".join(json.dumps({"text": text, "choices": choices}) + "\n" for text, choices in QUESTIONS)
    )
    dataset = {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")}
    shared = {"dataset_path": "json", "dataset_kwargs": dataset, "test_split": "test", "doc_to_text": "text"}
    for name, task in TASKS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | shared | task))

    def evaluate(model, arguments, **options):
        manager = TaskManager(include_path=str(folder), include_defaults=False)
        samples = simple_evaluate(
            model, arguments, list(TASKS), task_manager=manager, bootstrap_iters=0, **options
        )["samples"]
        return {
            name: [answer for sample in samples[name] for answer in sample["filtered_resps"]]
            for name in TASKS
        }

    # The reference back end computes in float32, as transformers does here, so the bound can be tight.
    with Server(treadle, "--model", real_model, "--device", "reference") as server:
        arguments = {
            "model": "any",
            "base_url": f"{server.url}/v1/completions",
            "tokenizer_backend": "remote",
        }
        ours = evaluate("local-completions", arguments, batch_size=3)
    theirs = evaluate("hf", {"pretrained": str(real_model), "dtype": "float32"}, device="cpu")
    return {name: (ours[name], theirs[name]) for name in TASKS}


def test_multiple_choice(responses):
    ours, theirs = responses["choose"]
    assert [score for score, _ in ours] == pytest.approx([score for score, _ in theirs], abs=1e-3)
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]
    assert {greedy for _, greedy in ours} == {False, True}


def test_perplexity(responses):
    ours, theirs = responses["score"]
    assert len(ours) == len(QUESTIONS) and ours == pytest.approx(theirs, abs=1e-3)


def test_generation(responses):
    ours, theirs = responses["write"]
    assert any(ours) and ours == theirs
