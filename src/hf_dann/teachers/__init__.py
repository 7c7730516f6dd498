"""Teachers: classifiers that give the target its first logits, without a target label or a pseudo-label."""
