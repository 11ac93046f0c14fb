"""The calling convention of a program: the registers that are set before it runs. All others start as 0.

Register 1 is `SELF`, the address of the registers. `rgm.runtime.shard.Shard.load` sets them all.
"""

from rgm.frames.operands import Operand

ZERO = Operand(0)  # always 0, so that `ZERO + n` is the constant n
ARENA_NEXT = Operand(2)  # the first free address; `rgm.codegen.control` reads this and the next two as an array
ARENA_END = Operand(3)
GUARD = Operand(4)  # the bytes to leave unused after each allocation
FAULTY_ROW = Operand(5)  # written by a check that fails
WORKSPACE = Operand(6)  # the thread's scratch memory
GRADIENTS = Operand(7)  # the thread's buffer for the parameters' gradients
SAMPLES = Operand(8)  # the positions in the batch of the samples to run
SAMPLE_COUNT = Operand(9)
NUMBERS = Operand(10)  # each sample's number for random draws, or null to use its position
SEED = Operand(11)
KEEP_GRADIENTS = Operand(12)  # whether backward adds to the gradients that are there
FIRST_STEP = Operand(13)  # where the window starts, when a long sample runs in windows
FIXED_COUNT = 14
