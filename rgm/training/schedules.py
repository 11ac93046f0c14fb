"""The learning rate of each update."""

import math

from rgm.spec.settings import Settings


def learning_rate(
    settings: Settings, samples: int, batch_size: int, update: int, pass_number: int, run_samples: int = 0
) -> float:
    """The learning rate of one update, with warm-up. It is infinite if the schedule overflows.

    Args:
        settings: The settings that hold the schedule.
        samples: The samples since the start of the run, including this batch.
        batch_size: The samples in this batch.
        update: The updates since the start of the run, including this one.
        pass_number: The pass, from 0.
        run_samples: The samples in the whole run, which a cosine spans unless the settings give it another length.
    """
    warmup = min(1.0, update / settings.warmup_batches) if settings.warmup_batches else 1.0
    try:
        return warmup * _scheduled(settings, samples, batch_size, pass_number, run_samples)
    except OverflowError:
        return math.inf


def _scheduled(settings: Settings, samples: int, batch_size: int, pass_number: int, run_samples: int) -> float:
    rate, a, b = settings.learning_rate, settings.learning_rate_decay_a, settings.learning_rate_decay_b
    match settings.learning_rate_schedule:
        case "poly":
            return rate * math.pow(1 + a * samples, -b)
        case "exp":
            return rate * math.pow(a, samples / b)
        case "discexp":
            return rate * math.pow(a, samples // b)
        case "linear":
            return max(rate - a * samples, b)
        case "caffe_poly":
            return rate * math.pow(1 - samples / a, b) if samples <= a else 0.0
        case "cosine":  # as the batch begins, or the last update would have a rate of 0
            done = min(1.0, (samples - batch_size) / (a or run_samples or samples))
            return b + (rate - b) * (1 + math.cos(math.pi * done)) / 2
        case "manual" | "pass_manual":
            reached = samples if settings.learning_rate_schedule == "manual" else pass_number
            factors = settings.rate_factors()
            return rate * next((factor for bound, factor in factors if bound >= reached), factors[-1][1])
    return rate


def is_constant(settings: Settings) -> bool:
    """Whether every update has the same learning rate."""
    name = settings.learning_rate_schedule
    plain_poly = name == "poly" and not settings.learning_rate_decay_a * settings.learning_rate_decay_b
    return (name == "constant" or plain_poly) and not settings.warmup_batches
