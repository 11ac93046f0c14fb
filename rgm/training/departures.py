"""Warning where rgm applies a setting that the original trainer ignored."""

import logging

from rgm.spec.job import Job
from rgm.training import schedules

log = logging.getLogger("rgm")


def warn_of_departures(job: Job) -> None:
    """Warn of the settings that the original trainer would have ignored, in a job that it could have run."""
    settings, parameters = job.settings, job.graph.parameters.values()
    method = settings.learning_method.name
    new_settings = settings.batch_tokens, settings.warmup_batches, settings.gradient_clipping_norm, job.encoding
    if not job.is_legacy or any(new_settings) or method == "adamw" or settings.learning_rate_schedule == "cosine":
        return
    is_adam, learning = method in ("adam", "adamax"), [each for each in parameters if not each.is_static]
    has_l2 = any(settings.l2_rate if each.l2_rate is None else each.l2_rate for each in learning)
    ignored = {
        "L2 regularisation": is_adam and has_l2,
        "the learning rate schedule": (is_adam or method == "adagrad") and not schedules.is_constant(settings),
        "gradient clipping": settings.gradient_clipping_threshold and not any(each.sparse_update for each in learning),
    }
    if names := [name for name, applies in ignored.items() if applies]:
        log.warning(
            f"rgm applies {' and '.join(names)}, which the original trainer ignored with this config's {method},"
            " so results will differ from the original's."
        )
