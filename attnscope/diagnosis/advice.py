"""Which kind of model to try. These are rules of thumb, and say so."""

from attnscope.diagnosis.evidence import Evidence

FEW, MANY = 10_000, 100_000
TIGHT_MS, TIGHT_HOURS = 10, 4


def choose_model(evidence: Evidence, latency_ms: float | None = None, gpu_hours: float | None = None) -> list[str]:
    images, lines = evidence.info.splits.get("train"), []
    if latency_ms is not None and latency_ms < TIGHT_MS:
        lines.append(f"under {TIGHT_MS} ms an image, a CNN is the safer choice. Check with attnscope compare --onnx.")
    if gpu_hours is not None and gpu_hours < TIGHT_HOURS:
        lines.append(f"under {TIGHT_HOURS} GPU-hours, train a CNN or fine-tune. Do not train a ViT from scratch.")
    if images and not lines:
        if images < FEW:
            choice = "a CNN, pretrained if you can. Use a ViT only with pretrained weights"
        else:
            choice = "a hybrid, or a pretrained ViT" if images < MANY else "a ViT, best with ImageNet-21K weights"
        lines.append(f"with {images:,} training images, choose {choice}.")
    return [f"Rule of thumb: {line}" for line in lines]
