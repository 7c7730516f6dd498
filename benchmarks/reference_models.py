"""Train the reference models with the command, write their cards, and print each run's time, memory and size."""

import argparse
from pathlib import Path

from experiments import format_table, measure_command, select_rows

from hf_dann import Classifier
from hf_dann.hub.card import write_card

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", help="the name of one model")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    options = parser.parse_args()
    options.runs.mkdir(exist_ok=True)
    books, kitchen = options.runs / "books.parquet", options.runs / "kitchen.parquet"
    select_rows(options.data, "amazon:books", "train").to_parquet(books)
    select_rows(options.data, "amazon:kitchen", "train").drop(columns="label").to_parquet(kitchen)
    models = {
        "dann-books-to-kitchen": (
            ["train", "--source", books, "--target", kitchen],
            "amazon:kitchen",
            "Sentiment of kitchen reviews, learned from labelled book reviews "
            "(Blitzer et al. 2007, sampled by Li et al. 2018).",
        ),
        "mhan-brighter": (
            ["train-mhan", "--data", options.data / "brighter/train.parquet", "--architecture", "han"],
            "brighter",
            "Emotions in short texts in eight languages (BRIGHTER: Muhammad et al. 2025).",
        ),
    }
    models = {options.only: models[options.only]} if options.only else models
    costs = {
        name: measure_command(*arguments, "--output", options.runs / name, "--overwrite")
        for name, (arguments, *_) in models.items()
    }

    for name, (_, test, description) in models.items():
        classifier = Classifier.from_pretrained(options.runs / name)
        tests = {f"{test} test": classifier.evaluate(select_rows(options.data, test, "test"))}
        write_card(classifier, f"model_cards/{name}.md", name=name, description=description, tests=tests)
        costs[name].append(f"{sum(file.stat().st_size for file in (options.runs / name).iterdir()) / 1e6:.0f}")
    print(format_table(["", "seconds", "private GB", "directory MB"], ([name, *cost] for name, cost in costs.items())))
