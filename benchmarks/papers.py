"""The experiments of the two papers, with the `paper` recipe.

They use the papers' corpora where the data directory has them (see prepare.py), and substitutes otherwise. The default
size takes about an hour on two cores; --full reads whole documents, and gives every extractor every experiment.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from experiments import Run, Table, create_parser, evaluate_dann, format_table, print_tables, select_rows
from languages import SHARING, evaluate_mhan

from hf_dann import analysis

EXTRACTORS = ("avg", "tfidf", "cnn", "han")
EPOCHS = {"avg": 6, "tfidf": 6, "cnn": 3, "han": 2}  # the convergence tables check that these suffice
SEEDS = (1, 2, 3)
MAX_LENGTH = 128
HAS_MONOLINGUAL_VECTORS = Path("vectors/en.vec").exists()  # the experiments on unaligned vectors require them
LAMBDAS = (0.01, 0.1, 0.5, 1.0)
WORDS = {
    "en": ["good", "bad", "book", "film", "music", "boring", "love", "money", "child", "song"],
    "de": ["gut", "schlecht", "buch", "film", "musik", "langweilig", "liebe", "geld", "kind", "lied"],
}


def collect_features(classifier: Any, source: pd.DataFrame, target: pd.DataFrame) -> dict[str, Any]:
    """Return the source accuracy, and the features of some test rows with their separation, for figures 4 and 5."""
    sample = pd.concat([source[:250].assign(side="source"), target[:250].assign(side="target")])
    embeddings = classifier.features(sample)
    fields = {
        "source_accuracy": classifier.evaluate(source[:500])["accuracy"],
        "features": embeddings.round(3).tolist(),
    }
    separations = {
        f"{name}_separation": analysis.separation(embeddings, list(sample[name])) for name in ("side", "label")
    }
    return fields | separations | {"sides": list(sample.side), "labels": list(sample.label)}


def collect_word_projections(classifier: Any, source: pd.DataFrame, target: pd.DataFrame) -> dict[str, Any]:
    """Return the vectors of some words and their translations before and after the projection, for figure 3."""
    projections = [analysis.word_vectors(classifier, words, code) for code, words in WORDS.items()]
    return {"words": [list(projection.words) for projection in projections]} | {
        stage: [getattr(projection, stage).tolist() for projection in projections] for stage in ("before", "after")
    }


def create_curve_getter(index: int) -> Callable[[dict[str, Any]], float]:
    """Return a function that reads the point `index` of a run's learning curve, which has four."""
    return lambda result: result["learning_curve"][index]


class Papers:
    def __init__(self, data: Path, full: bool) -> None:
        self.full = full
        domains = set(select_rows(data, "amazon", "train").domain)
        target = "automotive" if "automotive" in domains else "kitchen"
        self.amazon = {
            "source": "amazon:" + "+".join(sorted(domains - {target})),
            "target": f"amazon:{target}",
            "inspect": collect_features,
        }
        self.news = "deutsche_welle" if (data / "deutsche_welle").is_dir() else "brighter"

    def create_dann_runs(self, extractor: str, use_critic: bool = True, **options: Any) -> list[Run]:
        """Return the runs of one cell, one per random seed. HAN is slow, and has only one."""
        options = options if "source" in options else self.amazon | options
        settings = {"recipe": "paper", "extractor": extractor, "labels": 0, "learning_curve": True, **options}
        if not use_critic:
            settings["adversarial_weight"] = 0.0
        if not self.full:
            settings |= {"num_train_epochs": EPOCHS[extractor], "max_length": MAX_LENGTH}
        seeds = SEEDS[:1] if extractor == "han" and not self.full else SEEDS
        return [Run(evaluate_dann, settings | {"seed": seed}) for seed in seeds]

    def select_extractors(self, *reduced: str) -> tuple[str, ...]:
        return EXTRACTORS if self.full else reduced

    def create_setting_runs(self, extractor: str, labels: int, **options: Any) -> dict[str, list[Run]]:
        return {
            "DANN with labels": self.create_dann_runs(extractor, labels=labels, **options),
            "DANN without": self.create_dann_runs(extractor, **options),
            "S only": self.create_dann_runs(extractor, use_critic=False, **options),
            "S+T": self.create_dann_runs(extractor, use_critic=False, labels=labels, **options),
        }

    def build_domains_tables(self) -> list[Table]:
        cells = {name: self.create_setting_runs(name, 500) for name in EXTRACTORS}
        all_runs = {name: [run for cell in row.values() for run in cell] for name, row in cells.items()}
        curves = [
            Table(
                f"Convergence: source accuracy after {index + 1}/4 of the steps",
                {"": all_runs},
                create_curve_getter(index),
            )
            for index in range(4)
        ]
        return [Table("Table 2", cells, show_std=True), *curves]

    def build_groups_tables(self) -> list[Table]:
        table_3 = {
            f"{name}, {groups}": {
                f"{labels} labels": self.create_dann_runs(name, labels=labels, **options) for labels in (500, 0)
            }
            for groups, options in {"2 groups": {"one_source": True}, "every domain": {}}.items()
            for name in self.select_extractors("avg", "tfidf")
        }
        figure_2 = {
            f"{name}, {method}": {
                str(labels): self.create_dann_runs(name, use_critic, labels=labels) for labels in (0, 100, 500)
            }
            for name in self.select_extractors("avg")
            for method, use_critic in {"DANN": True, "S+T": False}.items()
        }
        return [
            Table("Table 3, target", table_3, show_std=True),
            Table("Table 3, source", table_3, "source_accuracy"),
            Table("Figure 2: accuracy by target labels", figure_2),
        ]

    def build_german_options(self, extractor: str, **options: Any) -> dict[str, Any]:
        inspect = {"inspect": collect_word_projections} if extractor == "avg" and options else {}
        return {"source": "cls10:en", "target": "cls10:de", **inspect, **options}

    def build_languages_tables(self) -> list[Table]:
        cells = {}
        for name in self.select_extractors("avg"):
            if HAS_MONOLINGUAL_VECTORS:
                unaligned = self.build_german_options(name, vectors="en+de")
                cells[f"German, unaligned vectors, {name}"] = self.create_setting_runs(name, 2000, **unaligned)
            cells[f"German, aligned vectors, {name}"] = self.create_setting_runs(
                name, 2000, **self.build_german_options(name)
            )
            cells[f"Arabic, aligned vectors, {name}"] = self.create_setting_runs(name, 500, source="yelp", target="bbn")
        return [
            Table(
                "Table 4",
                {name: {key: runs for key, runs in row.items() if key != "S+T"} for name, row in cells.items()},
                show_std=True,
            )
        ]

    def build_lambdas_tables(self) -> list[Table]:
        cells = {
            critic: {
                str(strength): self.create_dann_runs("avg", critic=critic, adversarial_weight=strength)
                for strength in LAMBDAS
            }
            for critic in ("wasserstein", "cross-entropy")
        }
        measures = {
            "accuracy": "accuracy",
            "100 x domain separation": "side_separation",
            "100 x class separation": "label_separation",
        }
        return [Table(f"Figure 5: {title} by lambda", cells, measure) for title, measure in measures.items()]

    def create_mhan_runs(self, **options: Any) -> list[Run]:
        return [
            Run(
                evaluate_mhan,
                {
                    "corpus": self.news,
                    "ngrams": False,
                    "layer": "dense",
                    "tie_labels": False,
                    "small_share": 1e-9,
                    **options,
                },
            )
        ]

    def build_multilingual_tables(self) -> list[Table]:
        models = {"NN": {"architecture": "nn"}, "HNN": {"architecture": "hnn", "share": "none"}}
        models |= {"HAN" if share == "none" else f"MHAN-{share}": {"share": share} for share in SHARING}
        resources = {
            "German with English": {"languages": "en+de"},
            "100 German rows": {"languages": "en+de", "few": "de"},
        }
        pair = {
            name: {title: self.create_mhan_runs(**subset, **options) for title, subset in resources.items()}
            for name, options in models.items()
        }
        pair["MHAN-attention"]["with all 8"] = self.create_mhan_runs(share="attention")
        pair["HAN"]["with all 8"] = self.create_mhan_runs(share="none")
        vectors = {
            "aligned" if aligned else "unaligned": {
                share: self.create_mhan_runs(languages="en+de", few="de", vectors="en+de", aligned=aligned, share=share)
                for share in ("attention", "both")
            }
            for aligned in (True, False)
        }
        get_german_score = lambda result: result["by_language"]["de"]  # noqa: E731
        tables = [Table("MHAN: micro-F1 on German", pair, get_german_score)]
        if HAS_MONOLINGUAL_VECTORS:
            tables.append(Table("MHAN: 100 German rows, independent vectors", vectors, get_german_score))
        return tables


def write_figures(papers: Papers, options: Any) -> None:
    """Write figures 3 and 4 as SVG files to the runs directory, and print the label gains."""
    if "domains" in options.only:
        results = {name: runs[0].load_result(options) for name, runs in papers.create_setting_runs("avg", 500).items()}
        for name, (indices, points) in analysis.joint_tsne(
            {name: np.array(result["features"]) for name, result in results.items()}
        ).items():
            sides, labels = (np.array(results[name][key])[indices].tolist() for key in ("sides", "labels"))
            (options.runs / f"figure-4 {name}.svg").write_text(
                analysis.scatter_svg(points, sides, shapes=labels, title=name)
            )
    if "languages" in options.only and HAS_MONOLINGUAL_VECTORS:
        runs = papers.create_dann_runs("avg", labels=2000, **papers.build_german_options("avg", vectors="en+de"))
        result = runs[0].load_result(options)
        codes = [code for code, words in zip(WORDS, result["words"], strict=True) for _ in words]
        projections = analysis.joint_tsne({stage: np.vstack(result[stage]) for stage in ("before", "after")})
        for stage, (_, points) in projections.items():
            svg = analysis.scatter_svg(
                points, codes, words=result["words"][0] + result["words"][1], title=stage, hulls=False
            )
            (options.runs / f"figure-3 {stage}.svg").write_text(svg)
            distance = analysis.hausdorff(*map(np.array, result[stage]))
            print(f"Figure 3: Hausdorff distance {stage} the projection: {distance:.2f}")
    if "multilingual" in options.only:
        alone, shared = (
            papers.create_mhan_runs(share=share)[0].load_result(options) for share in ("none", "attention")
        )
        gains = analysis.label_gains(alone["gold"], alone["predicted"], shared["predicted"])
        lines = ([str(label), f"{row.frequency:.0f}", f"{100 * row.gain:+.1f}"] for label, row in gains.iterrows())
        print("\n" + format_table(["Label", "frequency", "F1 gain of MHAN-attention"], lines))


SECTIONS = ("domains", "groups", "languages", "lambdas", "multilingual")

if __name__ == "__main__":
    arguments = create_parser(__doc__, SECTIONS)
    arguments.add_argument(
        "--full",
        action="store_true",
        help="whole documents, the default number of steps, and every extractor throughout",
    )
    options = arguments.parse_args()
    papers = Papers(options.data, options.full)
    print_tables([table for name in options.only for table in getattr(papers, f"build_{name}_tables")()], options)
    write_figures(papers, options)
