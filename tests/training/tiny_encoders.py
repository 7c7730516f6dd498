"""Randomly initialized encoders of many architectures, saved in their upstream file layouts."""

import io
import json

import sentencepiece
import torch
import toy
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

TEXTS = [*toy.reviews("books").text, *toy.reviews("kitchen").text, "query: passage: a short text"]
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
T5_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
BART_SIZES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
SQUEEZE_GROUPS = {f"{part}_groups": 2 for part in ("q", "k", "v", "intermediate", "output")}
SETTINGS = {
    "deberta-v2": {**SIZES, "relative_attention": True, "position_biased_input": False, "pooler_hidden_size": 16},
    "bart": {**BART_SIZES, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "scale_embedding": True},
    "t5": T5_SIZES,
    "mt5": T5_SIZES,
    "xlnet": {"d_model": 16, "d_inner": 32, "n_layer": 1, "n_head": 2, "d_head": 8},
    "squeezebert": {**SIZES, **SQUEEZE_GROUPS, "embedding_size": 16},
    "roberta": {**SIZES, "max_position_embeddings": 66},
    "distilbert": {"dim": 16, "hidden_dim": 32, "n_layers": 1, "n_heads": 2},
    "modernbert": {
        **SIZES,
        "pad_token_id": 1,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "cls_token_id": 0,
        "sep_token_id": 2,
    },
    "nomic_bert": {**SIZES, "pad_token_id": 1},
    "gte": SIZES,
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 2},
}


def create_byte_level_backend(texts=TEXTS):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special_tokens, alphabet = ["<s>", "<pad>", "</s>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=500, special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return backend


def write_sentencepiece(directory):
    """Write `spm.model` without `tokenizer.json`, as in DeBERTa-v3, and return the vocabulary size."""
    model = io.BytesIO()
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=60, minloglevel=2, **names, **ids
    )
    (directory / "spm.model").write_bytes(model.getvalue())
    (directory / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "vocab_type": "spm"}))
    return 61  # the tokenizer adds [MASK]


def write_encoder(directory, kind):
    directory.mkdir(parents=True, exist_ok=True)
    if kind == "deberta-v2":
        vocabulary_size = write_sentencepiece(directory)
    else:
        backend = create_byte_level_backend()
        padding = {} if kind == "gpt2" else {"pad_token": "<pad>"}
        transformers.TokenizersBackend(tokenizer_object=backend, eos_token="</s>", **padding).save_pretrained(directory)
        vocabulary_size = backend.get_vocab_size()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary_size, **SETTINGS[kind])
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return directory
