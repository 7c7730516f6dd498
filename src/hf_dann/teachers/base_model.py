"""A trained model as the teacher of the run that updates it."""

from typing import override

import torch

from hf_dann.adaptation.calibrator import Calibrator
from hf_dann.adaptation.correction import LogitCorrector
from hf_dann.adaptation.embeddings import compute_embeddings, standardize_embeddings
from hf_dann.adaptation.stage_outputs import TeacherOutput
from hf_dann.teachers.base import Teacher, TeacherInputs
from hf_dann.teachers.logits import is_cross_lingual, remove_domain_shift

UNTRAINED_LOGIT = -10.0


class BaseModelTeacher(Teacher):
    """The student before its update. A class that was just added is learned from the source, if that has it."""

    @override
    def predict_logits(self, inputs: TeacherInputs) -> TeacherOutput:
        context, indices, labels = inputs.context, inputs.indices, inputs.source_labels
        calibrator, tokens = Calibrator(context), context.examples.tokens.select(indices)
        logits = calibrator.combine_branches(calibrator.compute_branch_logits(indices))
        logits = remove_domain_shift(inputs, logits, float(is_cross_lingual(inputs, tokens)))
        is_new = ~context.model.classifier.weight.detach().cpu().any(1)  # `extend_model` leaves their weights at 0
        if not is_new.any():
            return TeacherOutput(indices, logits, "base model")

        logits[:, is_new] = UNTRAINED_LOGIT
        embeddings = standardize_embeddings(compute_embeddings(context.model, tokens, verbose=False), ~inputs.is_target)
        new_classes = is_new.nonzero()[:, 0].tolist()
        unknown_classes = sorted(set(new_classes) & set(inputs.find_missing_classes()))
        if unknown_classes != new_classes:
            corrector = LogitCorrector(context.task, context.config, logits[..., None], embeddings, new_classes)
            logits = corrector.correct_logits(torch.arange(len(labels)), labels)
        return TeacherOutput(indices, logits, "base model", embeddings, unknown_classes=unknown_classes)
