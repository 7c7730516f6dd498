"""Model, configuration and tokenizer classes.

These modules import nothing else from `hf_dann`, because they are copied into saved models as remote code.
"""

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from .configuration import DannConfig, MhanConfig
from .modeling_dann import DannForSequenceClassification, DannModel
from .modeling_mhan import MhanForSequenceClassification, MhanModel
from .tokenization import DannTokenizer

__all__ = [
    "DannConfig",
    "DannForSequenceClassification",
    "DannModel",
    "DannTokenizer",
    "MhanConfig",
    "MhanForSequenceClassification",
    "MhanModel",
]

for config, model, classifier in (
    (DannConfig, DannModel, DannForSequenceClassification),
    (MhanConfig, MhanModel, MhanForSequenceClassification),
):
    AutoConfig.register(config.model_type, config)
    AutoModel.register(config, model)
    AutoModelForSequenceClassification.register(config, classifier)
    AutoTokenizer.register(config, DannTokenizer)

# This registration makes `save_pretrained` copy the source files into the model directory.
for config in (DannConfig, MhanConfig):
    config.register_for_auto_class()
for model in (DannModel, MhanModel):
    model.register_for_auto_class("AutoModel")
for classifier in (DannForSequenceClassification, MhanForSequenceClassification):
    classifier.register_for_auto_class("AutoModelForSequenceClassification")
DannTokenizer.register_for_auto_class()
