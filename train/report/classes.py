"""The charts and pictures of a classifier's report."""

from typing import Any

import numpy as np

from ripeline.train.classifier.crops import Crops
from ripeline.train.data.pictures import Pictures
from ripeline.train.report.charts import line_chart

_MISTAKES_SHOWN = 20


def class_page(
    pictures: Pictures, crops: Crops, rows: np.ndarray, probabilities: np.ndarray
) -> dict[str, Any]:
    from sklearn.metrics import roc_curve

    classes, truth = pictures.dataset.classes, crops.truth[rows]
    curves = {
        name: roc_curve(truth == index, probabilities[:, index])[:2]
        for index, name in enumerate(classes)
        if 0 < np.sum(truth == index) < len(truth)
    }
    predicted, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = np.flatnonzero(predicted != truth)
    mistakes = [
        {
            "rgb": crops.rgb[rows[i]],
            "truth": classes[truth[i]],
            "predicted": classes[predicted[i]],
            "probability": sureness[i],
            "name": pictures.dataset.samples[crops.photo[rows[i]]].path.name,
        }
        for i in wrong[np.argsort(-sureness[wrong])][:_MISTAKES_SHOWN]
    ]
    roc = line_chart("ROC, each class against the rest", "false positive rate", "recall", curves)
    return {"charts": [roc] if curves else [], "mistakes": mistakes}
