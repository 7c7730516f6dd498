"""A copy of the student, trained on the source alone, as the teacher for users' own vectors."""

import copy
import math
from dataclasses import replace
from typing import override

from hf_dann.adaptation.embeddings import compute_embeddings, standardize_embeddings
from hf_dann.adaptation.ngram_fit import compute_sample_weights, create_dann_ngram_fit
from hf_dann.adaptation.stage_outputs import SOURCE_ONLY_KIND, TeacherOutput
from hf_dann.teachers.base import Teacher, TeacherInputs
from hf_dann.teachers.fine_tuning import Schedule, fine_tune
from hf_dann.teachers.logits import compute_probe_logits, is_cross_lingual, remove_domain_shift


class SourceOnlyTeacher(Teacher):
    """Within one language the source's n-grams transfer better than its network, so they replace the embeddings."""

    @override
    def predict_logits(self, inputs: TeacherInputs) -> TeacherOutput:
        context = replace(inputs.context, model=copy.deepcopy(inputs.context.model))
        task, config, examples, split = context.task, context.config, context.examples, inputs.split
        indices, is_target, labels = inputs.indices, inputs.is_target, inputs.source_labels
        epoch_steps = math.ceil(len(labels) / config.teacher_batch_size)
        step_count = min(inputs.max_steps, max(config.source_only_min_steps, config.source_only_epochs * epoch_steps))
        schedule = Schedule(step_count, inputs.learning_rate, inputs.learning_rate)
        fine_tune(context, examples.tokens.select(inputs.source_indices), labels, schedule)

        tokens = examples.tokens.select(indices)
        embeddings = standardize_embeddings(compute_embeddings(context.model, tokens, context.verbose), ~is_target)
        # In another language, the mean logits of a network on word vectors carry almost no information.
        changes_language = is_cross_lingual(inputs, tokens)
        logits = remove_domain_shift(inputs, compute_probe_logits(inputs, embeddings), float(changes_language))
        output = TeacherOutput(indices, logits, SOURCE_ONLY_KIND, unknown_classes=inputs.find_missing_classes())
        if changes_language or (ngram_fit := create_dann_ngram_fit(context, split, indices)) is None:
            return replace(output, embeddings=embeddings)

        weights = compute_sample_weights(context, split)
        ngram_logits = ngram_fit.predict_logits(examples.mask_labels(split.source), weights, indices)
        logits = config.source_only_network_weight * logits + config.source_only_ngram_weight * ngram_logits
        return replace(
            output, logits=logits + task.fit_ridge_bias(logits[~is_target], task.compute_class_prior(labels))
        )
