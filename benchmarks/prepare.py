"""Write corpora from `load_corpus` as DATA/CORPUS/SPLIT.parquet, shuffled, which is what the other scripts read."""

import argparse
from pathlib import Path

from hf_dann import load_corpus

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "corpora", nargs="+", metavar="CORPUS[=DIRECTORY]", help="blitzer=amazon saves Blitzer's as amazon"
    )
    parser.add_argument("--originals", help="a directory of the original files; without it they are downloaded")
    options = parser.parse_args()
    for corpus in options.corpora:
        name, _, directory = corpus.partition("=")
        splits = load_corpus(name, options.originals)
        for split in {"train", "test"} & set(splits):
            splits[split].shuffle(seed=0).to_parquet(options.data / (directory or name) / f"{split}.parquet")
