"""The machine: a flat graph lowered to a table of instructions, and the threads that run it."""

from rgm.machine.machine import RecurrentGradientMachine
from rgm.runtime.parameters import Parameters
from rgm.runtime.results import Result

__all__ = ["Parameters", "RecurrentGradientMachine", "Result"]
