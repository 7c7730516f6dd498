"""Choosing the teacher of a run."""

import os

from datasets import Dataset

from hf_dann.errors import InputError
from hf_dann.files import PathLike
from hf_dann.inference.classifier import Classifier
from hf_dann.models.configuration import DannConfig, TextConfig
from hf_dann.teachers.base import Teacher
from hf_dann.teachers.base_model import BaseModelTeacher
from hf_dann.teachers.encoder import EncoderTeacher, StudentEncoderTeacher
from hf_dann.teachers.external import ExternalTeacher
from hf_dann.teachers.source_only import SourceOnlyTeacher
from hf_dann.vectors.loading import DEFAULT_VECTORS


def create_teacher(
    teacher: PathLike | Classifier | Teacher | None,
    encoder: PathLike | None,
    student: TextConfig,
    sources: list[Dataset],
) -> Teacher | None:
    """Return the teacher that the options `teacher` and `encoder` request, or `None` for the default.

    Raises:
        InputError: Both are given, the student has its own encoder, or the teacher has other labels than the source.
    """
    if encoder is not None:
        if teacher is not None or student.has_encoder_extractor:
            raise InputError("encoder cannot be used beside a teacher, or for a model that has its own encoder.")
        return EncoderTeacher(os.fspath(encoder))
    return teacher if teacher is None or isinstance(teacher, Teacher) else ExternalTeacher(teacher, student, sources)


def select_default_teacher(student: DannConfig, is_trained: bool, tunes_encoder: bool) -> Teacher:
    """Return the trained student itself, else the encoder that it is built on, else a source-only copy of it.

    Args:
        student: The student's configuration.
        is_trained: Whether the student already beats chance on the source.
        tunes_encoder: Whether an encoder extractor is fine-tuned before the gradient steps.
    """
    if is_trained:
        return BaseModelTeacher()
    if student.default_vectors:
        return EncoderTeacher(DEFAULT_VECTORS)
    return StudentEncoderTeacher() if student.has_encoder_extractor and tunes_encoder else SourceOnlyTeacher()
