"""The ops that layers are built from. Each file holds its ops' type rules, references, gradients and kernels."""

from rgm.ops.activations import Activate, Softmax
from rgm.ops.arithmetic import Add, Affine, Multiply, Scale
from rgm.ops.attention import SelfAttention
from rgm.ops.base import Op
from rgm.ops.candidates import NoiseContrast, TreeCost
from rgm.ops.cells import CellState, Gru, Lstm
from rgm.ops.chunks import Chunk, StateAfter
from rgm.ops.classes import CrossEntropy, MaxId, Mismatch
from rgm.ops.columns import Columns, Concat, Reduce, Repeat
from rgm.ops.convolution import CausalConv
from rgm.ops.crf import CrfCost, Viterbi
from rgm.ops.ctc import CtcCost
from rgm.ops.drawing import DrawId
from rgm.ops.gaps import Gaps
from rgm.ops.gather import Lookup
from rgm.ops.groups import Enter, Exit, Memory, Static, Steps
from rgm.ops.items import AddAtItems, ItemList, RecentItems, RepeatScores
from rgm.ops.linear import Linear
from rgm.ops.matrix_scan import MatrixScan
from rgm.ops.noise import DropoutMask, Uniform
from rgm.ops.normalisation import Standardise
from rgm.ops.pooling import Pool, SequenceSoftmax
from rgm.ops.power import Power
from rgm.ops.sampled import IfTraining, SampledSoftmaxCost
from rgm.ops.search import Generated, PreviousId, Search
from rgm.ops.sequences import Expand, FirstOrLast, Flatten, Join, Regroup, Shift
from rgm.ops.sources import Broadcast, Constant, ConstantId, Input, Weights
from rgm.ops.sparse import Densify, SetCrossEntropy, SparseProduct
from rgm.ops.taps import ClipGradient

__all__ = [
    "Activate",
    "Add",
    "AddAtItems",
    "Affine",
    "Broadcast",
    "CausalConv",
    "CellState",
    "Chunk",
    "ClipGradient",
    "Columns",
    "Concat",
    "Constant",
    "ConstantId",
    "CrfCost",
    "CrossEntropy",
    "CtcCost",
    "Densify",
    "DrawId",
    "DropoutMask",
    "Enter",
    "Exit",
    "Expand",
    "FirstOrLast",
    "Flatten",
    "Gaps",
    "Generated",
    "Gru",
    "IfTraining",
    "Input",
    "ItemList",
    "Join",
    "Linear",
    "Lookup",
    "Lstm",
    "MatrixScan",
    "MaxId",
    "Memory",
    "Mismatch",
    "Multiply",
    "NoiseContrast",
    "Op",
    "Pool",
    "Power",
    "PreviousId",
    "RecentItems",
    "Reduce",
    "Regroup",
    "Repeat",
    "RepeatScores",
    "SampledSoftmaxCost",
    "Scale",
    "Search",
    "SelfAttention",
    "SequenceSoftmax",
    "SetCrossEntropy",
    "Shift",
    "Softmax",
    "SparseProduct",
    "Standardise",
    "StateAfter",
    "Static",
    "Steps",
    "TreeCost",
    "Uniform",
    "Viterbi",
    "Weights",
]
