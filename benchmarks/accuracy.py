"""The baselines that need no encoder, on all rows of the review corpora. `cases.py` has the main benchmark."""

from pathlib import Path
from typing import Any

from experiments import Run, Table, create_parser, load_splits, print_tables, select_rows

AMAZON = {
    "B>K": ("amazon:books", "amazon:kitchen"),
    "K>B": ("amazon:kitchen", "amazon:books"),
    "D>E": ("amazon:dvd", "amazon:electronics"),
    "E>D": ("amazon:electronics", "amazon:dvd"),
}
PAIRS = AMAZON | {"en>de": ("cls10:en", "cls10:de"), "en>ja": ("cls10:en", "cls10:ja")}
BASELINES = {
    "tf-idf + logistic regression": "tfidf",
    "the same + self-training": "tfidf_self_training",
    "fastText": "fasttext",
    "model2vec classifier": "model2vec",
    "skada DANN": "skada_dann",
}


def evaluate_baseline(data: Path, split: str, name: str, source: str, target: str) -> dict[str, Any]:
    import baselines

    target_train, test = load_splits(data, target, split)
    predicted = getattr(baselines, f"fit_{name}")(select_rows(data, source, "train"), list(target_train.text))(
        list(test.text)
    )
    return {"micro_f1": float((test.label == list(predicted)).mean())}


def add_mean_column(cells: dict[str, list[Run]]) -> dict[str, list[Run]]:
    amazon = {pair: cells[pair] for pair in AMAZON}
    return amazon | {"Amazon mean": [run for cell in amazon.values() for run in cell]} | cells


def build_baseline_row(name: str) -> dict[str, list[Run]]:
    """Return a baseline's runs. Bag-of-words baselines share no features across languages, and skip those pairs."""
    pairs = AMAZON if name.startswith(("tfidf", "fasttext")) else PAIRS
    return add_mean_column(
        {
            pair: [Run(evaluate_baseline, {"name": name, "source": source, "target": target})]
            for pair, (source, target) in pairs.items()
        }
    )


SECTIONS = {
    "baselines": lambda: [Table("Baselines", {title: build_baseline_row(name) for title, name in BASELINES.items()})]
}

if __name__ == "__main__":
    options = create_parser(__doc__, SECTIONS).parse_args()
    print_tables([table for name in options.only for table in SECTIONS[name]()], options)
