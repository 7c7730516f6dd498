"""Fail unless the README's example reaches `MIN_ACCURACY` with three seeds. Run `example.sh` first, for seed 42."""

import sys

import hf_dann

MIN_ACCURACY = 0.9

if __name__ == "__main__":
    classifiers = {42: hf_dann.Classifier.from_pretrained("runs/example")}
    for seed in (1, 2):
        classifiers[seed] = hf_dann.train("examples/books.csv", "examples/kitchen.csv", seed=seed, verbose=False)
    accuracies = {seed: model.evaluate("examples/kitchen_test.csv")["accuracy"] for seed, model in classifiers.items()}
    print("The example scores", ", ".join(f"{accuracy:.1%} (seed {seed})" for seed, accuracy in accuracies.items()))
    if min(accuracies.values()) < MIN_ACCURACY:
        sys.exit(f"The lowest accuracy is below {MIN_ACCURACY:.0%}.")
