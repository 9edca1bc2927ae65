"""Train `starter:oil-palm-maturity` on a GPU, and compare recipes by cross-validation over clips.

    KERAS_BACKEND=jax python -m benchmarks.starters.maturity DATA/palm FOLDER [RECIPE]...

Each recipe is also trained on all folds. FOLDER gets those weights, and the held-out logits. The
test split is not used.
"""

import argparse
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import keras
import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from benchmarks.starters.jax_training import STEPS_PER_CALL, Steps, rate_factor
from benchmarks.starters.maturity_crops import FOLDS, SPEC, opened_crops
from benchmarks.starters.teacher import (
    DINOV2,
    distillation_loss,
    load_teacher,
    teacher_features,
    with_projection,
)
from ripeline.datasets import load_dataset
from ripeline.train.backbones import BACKBONES
from ripeline.train.classifier.network import build_extractor, with_head
from ripeline.train.learning.muon import Muon
from ripeline.train.options import ClassifierOptions

# The peak learning rate, and the weight of the distillation loss.
RECIPES = {"alone": (3e-4, 0.0), "gentle": (3e-4, 5.0), "distilled": (1.5e-3, 20.0)}


def batch(count: int, key: jax.Array, inputs: dict) -> tuple[jax.Array, list[jax.Array]]:
    row_key, view_key = jax.random.split(key)
    rows = jax.random.choice(row_key, len(inputs["truth"]), (count,), p=inputs["chance"])
    views = jax.random.randint(view_key, (count,), 0, len(inputs["views"]))
    return inputs["views"][views, rows] / 255, [
        inputs["truth"][rows],
        inputs["taught"][views, rows],
    ]


def loss(outputs: list[jax.Array], targets: list[jax.Array], inputs: dict) -> jax.Array:
    truth = jax.nn.one_hot(targets[0], outputs[0].shape[1])
    entropy = keras.losses.categorical_crossentropy(truth, outputs[0], True, label_smoothing=0.1)
    return entropy.mean() + inputs["teacher"] * distillation_loss(outputs[1], targets[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--views", type=int, default=16)
    parser.add_argument("--weights", default=BACKBONES[ClassifierOptions.arch].default_weights)
    parser.add_argument("--teacher", default=DINOV2)
    arguments = parser.parse_args()
    dataset = load_dataset(arguments.data).without_test()
    with opened_crops(dataset) as (crops, fold, _, _):
        rows, truth = np.arange(len(fold)), crops.truth
        generators = [None, *np.random.default_rng(0).spawn(arguments.views - 1)]
        views = jnp.stack([crops.stacked(rows, random) for random in generators])
    teacher = partial(teacher_features, load_teacher(arguments.teacher))
    taught = jnp.stack([teacher(view) for view in views])
    ripe = dataset.classes.index("ripe")

    def report(name: str, logits: np.ndarray) -> None:
        called, held = logits.argmax(axis=1)[fold >= 0], truth[fold >= 0]
        entropy = -log_softmax(logits, axis=1)[rows, truth][fold >= 0].mean()
        right = f"{np.mean(called == held):.1%} | {np.mean(held[called == ripe] == ripe):.1%}"
        print(f"| {name} | {right} | {entropy:.3f} |", flush=True)

    print("| Recipe | Accuracy | Ripe, of those called ripe | Loss |\n|---|---|---|---|")
    options = ClassifierOptions()
    extractor = build_extractor(options, SPEC.width_px, arguments.weights)
    frozen = {"ResNet-18": jax.jit(extractor)(views[0] / 255), "DINOv2": taught[0].mean((1, 2))}
    logits = np.zeros((len(rows), crops.class_count))
    for name, features in frozen.items():
        features = scale(np.asarray(features, float)) / 10  # as a strong penalty on the weights
        for held in (fold == number for number in range(FOLDS)):
            head = LogisticRegression(class_weight="balanced", max_iter=300)
            logits[held] = head.fit(features[~held], truth[~held]).decision_function(features[held])
        report(f"{name}, frozen", logits)

    network = with_head(extractor, options, 0.2, crops.class_count).to_logits
    last = [layer for layer in network.layers if isinstance(layer, keras.layers.Activation)][-1]
    student = with_projection(network, last.output)
    steps = Steps(student, Muon(), partial(batch, arguments.batch), loss)
    predict = jax.jit(lambda state, x: student.stateless_call(*state[:2], x / 255)[0][0])
    states = {}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.recipes:
        rate, weight = RECIPES[name]
        for held in (fold == number for number in range(FOLDS + 1)):  # the last holds nothing out
            chance = ~held / np.bincount(truth[~held])[truth]
            inputs = {"views": views, "taught": taught, "truth": truth, "chance": chance}
            inputs, state = jax.device_put(inputs | {"teacher": weight}), steps.start()
            for step in range(0, arguments.steps, STEPS_PER_CALL):
                factor = float(rate_factor(step / arguments.steps))
                state, _ = steps.advance(state, rate * factor, inputs)
            logits[held] = np.asarray(predict(state, views[0]))[held]
        report(name, logits)
        np.save(arguments.folder / f"{name}.logits.npy", logits)
        states[name] = state
    for name, state in states.items():
        steps.assign(state)
        network.save_weights(arguments.folder / f"{name}.weights.h5")


if __name__ == "__main__":
    main()
