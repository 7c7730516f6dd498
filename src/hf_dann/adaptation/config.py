"""The hyperparameters of the stages around the gradient steps."""

from dataclasses import asdict, dataclass

from hf_dann.errors import InputError


@dataclass(frozen=True, kw_only=True)
class AdaptationConfig:
    """Hyperparameters of the data split, the teacher, self-training, the linear fits and calibration.

    `train`, `train_mhan` and the trainers take it as `adaptation`. `docs/method.md` describes the method.

    Attributes:
        min_unlabeled_rows: With fewer distinct unlabelled target texts there is no self-training.
        max_cross_validated_rows: With more labelled target rows, some are held out instead of cross-validated.
        target_validation_factor: The held-out fraction of the target, as a multiple of `validation_share`.
        teacher_max_length: Tokens of a text that an encoder reads when it teaches another extractor.
        teacher_max_labeled_rows: Labelled rows of each side that the teacher reads.
        teacher_labeled_tokens: Tokens of each side's labelled rows that an encoder reads.
        teacher_unlabeled_tokens: Tokens of the unlabelled target that an encoder reads.
        teacher_batch_size: Rows in a batch of the teacher's fine-tuning.
        teacher_min_steps: An encoder stays frozen if `token_budget` allows fewer steps, which would only add noise.
        teacher_epochs: Upper bound on an encoder's passes over the source.
        teacher_encoder_learning_rate: Peak learning rate of the encoder.
        teacher_head_learning_rate: Peak learning rate of the encoder's head.
        teacher_head_penalty: L2 penalty of the head that fine-tuning starts from.
        source_prior_discount: Fraction of the source's log-prior that is removed from the teacher's logits.
        min_shift_correction: Least fraction of the shift in mean logits that is attributed to the domain.
        unknown_language_gap: Embedding gap above which the encoder seems not to support the target's language.
        unknown_language_variance_ratio: Ratio of target to source variance that must also be undercut for that.
        source_only_epochs: Passes over the source of a source-only teacher.
        source_only_min_steps: Lower bound on its steps.
        source_only_network_weight: Weight of its network's logits. Unseen words move those, but not the n-grams'.
        source_only_ngram_weight: Weight of its n-gram logits.
        logistic_penalty: L2 penalty of the logistic probes, on embeddings with a mean squared norm of 1.
        embedding_ridge_penalty: L2 penalty of the ridge regression on embeddings.
        intercept_scale: Value of the constant feature. A large one leaves the intercept almost unpenalized.
        ridge_logit_scale: Factor from a ridge regression's predictions of 0 and 1 to logits.
        max_ngram_tokens: Tokens of the sample that the n-gram branch is fitted to.
        max_ngram_weights: Upper bound on the number of n-gram weights.
        max_encoder_ngram_weights: The same beside an encoder, which takes most of the saved model's size.
        idf_power: Exponent of an n-gram's inverse document frequency in its scale.
        contrast_power: Exponent of an n-gram's naive Bayes log-ratio in its scale.
        contrast_smoothing: Pseudo-count of that log-ratio.
        rare_ngram_fraction: An n-gram in a smaller fraction of the documents is damped between passes.
        ngram_penalty: L2 penalty of the ridge regression on n-grams.
        ngram_solver_steps: Conjugate gradient steps of that regression.
        teacher_weight: Weight of the teacher's logits in self-training, relative to 1 for the n-grams.
        strong_teacher_weight: The same for a teacher with at least `strong_teacher_size` dimensions.
        strong_teacher_size: Embedding size from which an encoder counts as strong. The default one has 384.
        first_pass_teacher_weight: The teacher's weight in the first pass, when the n-grams know only the source.
        short_text_length: Mean token count up to which embeddings have weight 1. Beyond it they count in proportion.
        teacher_inverse_temperature: Sharpens the teacher's probabilities before a class prior is read from them.
        pass_inverse_temperature: The same for the probabilities of a pass.
        teacher_prior_pseudo_count: Rows that the teacher's class prior is worth against that of a pass.
        selection_inverse_temperature: Sharpening under which the pseudo-labels are matched to the class prior.
        first_pass_fraction: Fraction of each class that gets a pseudo-label in the first pass.
        last_pass_fraction: The same in the last pass.
        min_teacher_kappa: Self-training is discarded if its Cohen's kappa with the teacher is lower.
        max_score_drop: It is also discarded if micro-F1 falls by more than this over the root of the row count.
        max_clusters: Upper bound on the k-means clusters within which rows are ranked.
        cluster_rows_per_class: Least mean number of rows of each class in a cluster.
        foreign_rate_ratio: A token that is this many times rarer in other texts is foreign to them.
        foreign_token_fraction: With more foreign tokens, two sets of texts are in different languages.
        min_language_tokens: A cluster with fewer tokens is too small for its language to be determined.
        target_label_weight: Weight of a target label, relative to 1 for a source label or a pseudo-label.
        correction_teacher_weight: Initial weight of the teacher's logits in the correction by target labels.
        correction_self_trained_weight: Initial weight of the self-trained logits in that correction.
        correction_scale_prior_std: Prior standard deviation of the logarithm of each part's factor.
        correction_bias_prior_std: Prior standard deviation of a known class's bias.
        new_class_bias_prior_std: Prior standard deviation of a new class's bias.
        correction_weight_prior_std: Prior standard deviation of the weights on the embeddings.
        corrected_teacher_weight: Weight of the corrected teacher in the second self-training.
        corrected_prior_weight: How far each of its passes is moved to the corrected teacher's class prior.
        fold_count: Folds of the cross-validation on the labelled target rows.
        selection_bias_significance: Significance level of the test whether the labelled rows are a random sample.
        quota_significance: Equal class counts that are less probable than this are taken for quotas.
        min_quota: Smaller class counts are often equal by chance.
        calibration_fraction: Fraction of the unlabelled rows that is held out of the gradient steps for calibration.
        max_calibration_rows: Upper bound on those rows.
        neural_branch_weight: Prior mean of the neural branch's weight, relative to 1 for the n-gram branch.
        branch_weight_prior_std: Prior standard deviation of the logarithm of a branch's weight.
        bias_prior_std: Prior standard deviation of the calibration's bias.
        narrow_bias_prior_std: The same for logits that are already fitted to the class prior.
        min_validation_rows: With fewer held-out rows, a base model may not become more confident.
        min_threshold_rows: With fewer validation rows, thresholds are fitted to the model's own probabilities.
        accuracy_pseudo_count: Pseudo-count of the teacher's accuracy estimate.
        max_confidence_scale: Upper bound on the factor by which target labels may sharpen the logits.
        mhan_encoder_tokens: Tokens that MHAN's encoder reads, in equal parts for the languages.
        mhan_language_head_scale: Scale of a language's own head on that encoder, relative to the shared head.
        mhan_encoder_logit_scale: Weight of that encoder's logits, relative to the overconfident network's.

    Raises:
        InputError: A value is not a non-negative number of its default's type.

    Example:
        >>> hf_dann.AdaptationConfig(max_clusters=1).get_overrides()
        {'max_clusters': 1}
    """

    # Data split
    min_unlabeled_rows: int = 50
    max_cross_validated_rows: int = 1000
    target_validation_factor: float = 1.5

    # Teachers
    teacher_max_length: int = 128
    teacher_max_labeled_rows: int = 20_000
    teacher_labeled_tokens: int = 256_000
    teacher_unlabeled_tokens: int = 1_000_000
    teacher_batch_size: int = 32
    teacher_min_steps: int = 40
    teacher_epochs: int = 4
    teacher_encoder_learning_rate: float = 1e-4
    teacher_head_learning_rate: float = 1e-3
    teacher_head_penalty: float = 1.0
    source_prior_discount: float = 0.3
    min_shift_correction: float = 0.25
    unknown_language_gap: float = 0.5
    unknown_language_variance_ratio: float = 0.7
    source_only_epochs: int = 3
    source_only_min_steps: int = 100
    source_only_network_weight: float = 0.25
    source_only_ngram_weight: float = 2.0

    # Linear fits
    logistic_penalty: float = 1 / 3
    embedding_ridge_penalty: float = 3.0
    intercept_scale: float = 3.0
    ridge_logit_scale: float = 5.0
    max_ngram_tokens: int = 8_000_000
    max_ngram_weights: int = 5_000_000
    max_encoder_ngram_weights: int = 1_000_000
    idf_power: float = 1.5
    contrast_power: float = 0.5
    contrast_smoothing: float = 4.0
    rare_ngram_fraction: float = 0.002
    ngram_penalty: float = 1.0
    ngram_solver_steps: int = 10

    # Self-training
    teacher_weight: float = 0.35
    strong_teacher_weight: float = 0.7
    strong_teacher_size: int = 768
    first_pass_teacher_weight: float = 2.0
    short_text_length: int = 30
    teacher_inverse_temperature: float = 1.5
    pass_inverse_temperature: float = 2.25
    teacher_prior_pseudo_count: int = 250
    selection_inverse_temperature: float = 4.0
    first_pass_fraction: float = 0.3
    last_pass_fraction: float = 0.9
    min_teacher_kappa: float = 0.15
    max_score_drop: float = 0.9
    max_clusters: int = 4
    cluster_rows_per_class: int = 40
    foreign_rate_ratio: float = 6.0
    foreign_token_fraction: float = 0.5
    min_language_tokens: int = 10_000

    # Target labels
    target_label_weight: float = 5.0
    correction_teacher_weight: float = 0.6
    correction_self_trained_weight: float = 0.2
    correction_scale_prior_std: float = 0.5
    correction_bias_prior_std: float = 0.8
    new_class_bias_prior_std: float = 3.0
    correction_weight_prior_std: float = 2.0
    corrected_teacher_weight: float = 0.5
    corrected_prior_weight: float = 0.5
    fold_count: int = 5
    selection_bias_significance: float = 0.01
    quota_significance: float = 0.04
    min_quota: int = 8

    # Calibration
    calibration_fraction: float = 0.1
    max_calibration_rows: int = 500
    neural_branch_weight: float = 0.5
    branch_weight_prior_std: float = 0.5
    bias_prior_std: float = 1.0
    narrow_bias_prior_std: float = 0.25
    min_validation_rows: int = 20
    min_threshold_rows: int = 50
    accuracy_pseudo_count: int = 50
    max_confidence_scale: int = 2

    # MHAN's encoder
    mhan_encoder_tokens: int = 1_000_000
    mhan_language_head_scale: float = 0.7
    mhan_encoder_logit_scale: float = 2.0

    def __post_init__(self) -> None:
        for name, value in self.get_overrides().items():
            expected_type = type(getattr(AdaptationConfig, name))
            if not isinstance(value, expected_type | int) or not value >= 0:
                raise InputError(f"{name} must be a non-negative {expected_type.__name__}, got {value!r}.")

    def get_overrides(self) -> dict[str, float]:
        """Return the fields that differ from their defaults."""
        return {name: value for name, value in asdict(self).items() if value != getattr(AdaptationConfig, name)}
