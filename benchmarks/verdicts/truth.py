"""The documented rules, applied with scikit-learn to scores that attnscope has no part in."""

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import balanced_accuracy_score, r2_score, recall_score


def loss(task, logits, y, is_balanced=False):
    if task == "regression":
        return F.mse_loss(logits[:, 0], y)
    if task == "multilabel":
        return F.binary_cross_entropy_with_logits(logits, y)
    logits, y = (F.pad(logits, (1, 0)), y.long()) if task == "binary" else (logits, y)
    counts = torch.bincount(y, minlength=logits.shape[1]).clamp(min=1)
    return F.cross_entropy(logits, y, 1 / counts if is_balanced else None)


def figures(task, logits, y):
    """The score, its chance level, the loss of a blind guess, and each class's recall."""
    logits, y = logits.numpy(), y.numpy()
    if task == "regression":
        return {"score": float(r2_score(y, logits[:, 0])), "chance": 0, "blind": float(y.var()), "recalls": []}
    if task == "multilabel":
        predicted, classes = (logits > 0).astype(int), 2
        score = np.mean([balanced_accuracy_score(*pair) for pair in zip(y.T, predicted.T, strict=True)])
    else:
        predicted, classes = (
            ((logits[:, 0] > 0).astype(int), 2) if task == "binary" else (logits.argmax(1), y.max() + 1)
        )
        score = balanced_accuracy_score(y, predicted)
    labels = None if task == "multilabel" else range(classes)
    recalls = recall_score(y.astype(int), predicted, labels=labels, average=None, zero_division=0).tolist()
    return {"score": float(score), "chance": 1 / int(classes), "blind": float(np.log(classes)), "recalls": recalls}


def signs(outcome):
    """The ways in which the run overfits, by its training images and its third split."""
    train, third = outcome["train"], outcome["third"]
    gap, losses, own = train["score"] - third["score"], np.array(outcome["third_losses"]), outcome["train_losses"]
    lowest = int(losses.argmin())
    limit = max(1.5 * losses[lowest], losses[lowest] + 0.25 * third["blind"])
    holds = {
        "wide gap": gap >= 0.10,
        "error ratio": gap >= 0.05 and 1 - third["score"] >= 5 * (1 - train["score"]),
        "memorised class": any(
            a >= 0.9 and a - b >= 0.4 for a, b in zip(train["recalls"], third["recalls"], strict=True)
        ),
        "climbing loss": lowest < len(losses) - 2
        and min(losses[-2:]) >= limit
        and own[-1] <= max(own[lowest], losses[lowest]),
    }
    return [name for name, is_so in holds.items() if is_so]


def verdict(outcome):
    if signs(outcome):
        return "overfitting"
    return "underfitting" if outcome["train"]["score"] < (1 + outcome["train"]["chance"]) / 2 else "healthy"
