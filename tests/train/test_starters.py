import pytest

from ripeline.datasets import load_dataset
from ripeline.edge.models.loading import load_model
from ripeline.edge.perception.classifier import Classifier
from ripeline.edge.perception.detector import Detector
from ripeline.evaluate.evaluation import evaluate

STARTERS = ("starter:fruit", "starter:apple", "starter:oil-palm", "starter:oil-palm-maturity")


def test_the_starters_are_small_int8_and_credit_their_data():
    models = [load_model(name, threads=1) for name in STARTERS]
    assert sum(len(model.network.content) for model in models) <= 16e6
    for model in models:
        assert model.card.precision.startswith("int8")
        assert "CC BY 4.0" in model.card.provenance["credit"]


@pytest.mark.parametrize(
    ("name", "data", "key", "documented"),
    [
        ("starter:fruit", "kiwi", "ap50", 0.945),
        ("starter:apple", "apples", "ap50", 0.918),
        ("starter:oil-palm", "palm", "ap50", 0.985),
        ("starter:oil-palm-maturity", "palm", "accuracy", 0.844),
    ],
)
def test_a_starter_scores_what_the_docs_say(shared_data, name, data, key, documented):
    model = load_model(name)
    models = (Detector(model), None) if model.card.task == "detect" else (None, Classifier(model))
    scores = evaluate(load_dataset(shared_data / data), "test", *models)
    assert scores[key] > documented - 0.01
