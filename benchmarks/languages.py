"""Across languages: DANN on independent monolingual vectors, and MHAN."""

from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd
from experiments import (
    Run,
    Table,
    create_parser,
    evaluate_dann,
    load_splits,
    load_vocabulary,
    print_tables,
    select_rows,
)

SHARING = ("none", "attention", "encoders", "both")
LOW_RESOURCE = ("de", "es", "ru", "hi")
NETWORK_PREFIXES = ("mhan.", "heads.", "tied_head.")


def evaluate_mhan(
    data: Path, split: str, corpus: str, languages: str = "", few: str | None = None, count: int = 100, **options: Any
) -> dict[str, Any]:
    """Train on the `languages` of a corpus, of which `few` has only `count` rows, and score on each."""
    import hf_dann

    train, test = load_splits(data, f"{corpus}:{languages}", split)
    if corpus == "masakhanews":  # half of its languages have no training split
        train = pd.concat([train, select_rows(data, corpus, "validation")])
    train = train[(train.language != few) | (train.groupby("language").cumcount() < count)]
    test = test[test.language == few] if few else test
    if vector_languages := options.get("vectors"):
        options["vectors"] = load_vocabulary(vector_languages, options.pop("aligned"), data, corpus)
    classifier = hf_dann.train_mhan(train, verbose=False, save_strategy="no", **options)
    scores = {code: part["micro_f1"] for code, part in classifier.evaluate(test)["by_language"].items()}
    parameter_count = sum(
        value.numel() for name, value in classifier.model.named_parameters() if name.startswith(NETWORK_PREFIXES)
    )
    result = {"by_language": scores, "micro_f1": mean(scores.values()), "parameters": parameter_count}
    return result | {
        "gold": test.label.map(lambda cell: cell if isinstance(cell, str) else list(cell)).tolist(),
        "predicted": classifier.predict(test),
    }


def evaluate_character_baseline(data: Path, split: str) -> dict[str, Any]:
    import baselines
    from sklearn.metrics import f1_score
    from sklearn.preprocessing import MultiLabelBinarizer

    train, test = load_splits(data, "brighter", split)
    binarizer, scores = MultiLabelBinarizer().fit(train.label), []
    for code, subset in test.groupby("language"):
        predicted = baselines.fit_character_ngrams(train[train.language == code], [])(list(subset.text))
        scores.append(
            f1_score(
                binarizer.transform(subset.label), binarizer.transform(predicted), average="micro", zero_division=0
            )
        )
    return {"micro_f1": mean(scores)}


def create_brighter_run(**options: Any) -> Run:
    return Run(evaluate_mhan, {"corpus": "brighter", **options})


def build_vector_tables() -> list[Table]:
    common = {"source": "cls10:en", "target": "cls10:de", "vectors": "en+de"}
    variants = {
        "no German labels": {"labels": 0},
        "2,000 German labels": {"labels": 2000},
        "source-only": {"recipe": "source-only"},
    }
    cells = {name: {"en>de": [Run(evaluate_dann, common | options)]} for name, options in variants.items()}
    return [Table("English to German on independent vectors", cells)]


def build_mhan_tables() -> list[Table]:
    runs = {
        "default": create_brighter_run(),
        "without the encoder": create_brighter_run(architecture="han"),
        "without the n-gram branch too": create_brighter_run(ngrams=False),
        "character n-grams + logistic regression": Run(evaluate_character_baseline),
    }
    low_resource = {
        name: {code: [create_brighter_run(languages=code + extra, few=code, **options)] for code in LOW_RESOURCE}
        for name, extra, options in [
            ("alone", "", {}),
            ("with English", "+en", {}),
            ("with English, without the encoder", "+en", {"architecture": "han"}),
        ]
    }
    low_resource = {name: row | {"mean": [cell[0] for cell in row.values()]} for name, row in low_resource.items()}
    return [
        Table("BRIGHTER", {name: {"mean micro-F1": [run]} for name, run in runs.items()}),
        Table("BRIGHTER, 100 target documents", low_resource),
    ]


def build_sharing_tables() -> list[Table]:
    """Return the runs from which the default sharing and layer were selected, with `--split validation`."""
    cells = {
        f"dense, {share}": {"mean micro-F1": [create_brighter_run(share=share, layer="dense")]} for share in SHARING
    }
    cells |= {
        f"{layer}, both": {"mean micro-F1": [create_brighter_run(share="both", layer=layer)]}
        for layer in ("gru", "bigru")
    }
    return [Table("Sharing and layer", cells)]


def build_news_tables() -> list[Table]:
    variants = {"default": {}, "without the n-gram branch": {"ngrams": False}}
    cells = {
        name: {
            share: [
                Run(
                    evaluate_mhan,
                    {
                        "corpus": "masakhanews",
                        "share": share,
                        "layer": "dense",
                        "max_steps": 150,
                        "rounds": 3,
                        **options,
                    },
                )
            ]
            for share in SHARING
        }
        for name, options in variants.items()
    }
    return [Table("MasakhaNEWS, mean over 8 languages", cells)]


SECTIONS = {
    "own-vectors": build_vector_tables,
    "mhan": build_mhan_tables,
    "choices": build_sharing_tables,
    "news": build_news_tables,
}

if __name__ == "__main__":
    options = create_parser(__doc__, SECTIONS).parse_args()
    print_tables([table for name in options.only for table in SECTIONS[name]()], options)
