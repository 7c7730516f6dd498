"""Model outputs computed with only transformers. As a script, it blocks the import of `hf_dann`."""

import json
import sys

import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline


@torch.no_grad()
def compute_stock_outputs(name, texts, **options):
    config = AutoConfig.from_pretrained(name, **options)
    inputs = AutoTokenizer.from_pretrained(name, **options)(texts, language="en", padding=True, return_tensors="pt")
    model = AutoModelForSequenceClassification.from_pretrained(name, **options)
    logits = model(**inputs).logits
    predictions = pipeline("text-classification", name, **options)(texts, language="en", batch_size=3, top_k=None)
    return {
        "module": type(model).__module__,
        "auto": (logits.sigmoid() if config.problem_type.startswith("multi") else logits.softmax(1)).tolist(),
        "pipeline": [
            [entry["score"] for entry in sorted(row, key=lambda entry: config.label2id[entry["label"]])]
            for row in predictions
        ],
        "features": AutoModel.from_pretrained(name, **options)(**inputs).pooler_output.tolist(),
    }


if __name__ == "__main__":
    sys.modules["hf_dann"] = None
    job = json.load(sys.stdin)
    # Re-save the last model through its remote code, and append the outputs of that copy.
    for auto_class in (AutoModelForSequenceClassification, AutoTokenizer):
        auto_class.from_pretrained(job["names"][-1], trust_remote_code=True).save_pretrained(job["copy"])
    names = [*job["names"], job["copy"]]
    print(json.dumps([compute_stock_outputs(name, job["texts"], trust_remote_code=True) for name in names]))
