"""The `push` command."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hf_dann_cli import options
from hf_dann_cli.model_loading import load_classifier
from hf_dann_cli.options import select_specified_options


def push(
    model: options.Model,
    repo_id: Annotated[str, Argument(help="NAME or OWNER/NAME. The repository is created if necessary.")],
    private: Annotated[bool, Option("--private", help="Refuse an existing public repository.")] = False,
    public: Annotated[bool, Option("--public", help="Make a new repository public. By default it is private.")] = False,
    revision: Annotated[str | None, Option(help="The branch to push to. [default: main]")] = None,
    license: Annotated[str | None, Option(help="The weights' licence, such as cc-by-4.0. [default: unknown]")] = None,
    card: Annotated[str | None, Option(metavar="FILE", help="A custom model card to upload.")] = None,
) -> None:
    """Upload a model or an export to the Hugging Face Hub, with the token of `hf auth login` or HF_TOKEN."""
    from hf_dann.errors import InputError
    from hf_dann.hub.card import build_model_card
    from hf_dann.hub.export_card import build_export_card
    from hf_dann.hub.push import push_export
    from hf_dann.runs.directory import CARD_FILE
    from hf_dann.runs.exports import ExportConfig

    if private and public:
        raise InputError("--private and --public are mutually exclusive.")
    settings: dict[str, Any] = {"revision": revision, "card": card, **select_specified_options({"license": license})}
    settings["private"] = private if private or public else None
    if export_config := ExportConfig.load_if_present(model):
        print(push_export(model, repo_id, **settings))
        generated_card = build_export_card(export_config)
    else:
        classifier = load_classifier(model, None)
        print(classifier.push_to_hub(repo_id, **settings))
        generated_card = build_model_card(classifier.model.config, classifier.run)
    card_path = Path(model, CARD_FILE)
    if (
        card is None
        and card_path.is_file()
        and card_path.read_text(encoding="utf-8", errors="replace") != generated_card
    ):
        print(
            f"The card was regenerated without the edits in {card_path}. To upload that file, pass --card.",
            file=sys.stderr,
        )
