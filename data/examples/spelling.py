# How a word is said, from its spelling: an encoder and a decoder with attention. Reads a pronouncing dictionary:
#   ABOUT  AH B AW T
#   rgm train --config data/examples/spelling.py --train_data train.txt --dev_data dev.txt --save_dir spelling
#   echo RECURRENT | rgm predict --init_model_path spelling
# The decoder is here twice, with the same weights. One learns from the true phonemes, and one searches for its own.

from rgm.layers import (
    Field,
    Format,
    GeneratedInput,
    LinearActivation,
    ParamAttr,
    SoftmaxActivation,
    StaticInput,
    TanhActivation,
    beam_search,
    bidirectional_lstm,
    cross_entropy,
    embedding_layer,
    fc_layer,
    gru_step_layer,
    memory,
    outputs,
    read_data,
    recurrent_group,
    sequence_error_evaluator,
    settings,
    simple_attention,
)

data = read_data(
    Format("lines", columns=["word", "pronunciation"], id="word"),
    [
        Field("letters", column="word", split="characters", lower=True),
        Field("previous", column="pronunciation", split="spaces", marks="start", target=True),
        Field("phonemes", column="pronunciation", split="spaces", marks="end", target=True, vocabulary="previous"),
    ],
    held_out=0.05,  # unless --dev_data is given
)
PHONEMES, START, END = data.size("phonemes"), data.start_id("previous"), data.end_id("phonemes")
VECTOR, ENCODER, DECODER = 64, 96, 160

settings(
    batch_size=64,
    learning_method="adam",
    learning_rate=0.004,
    learning_rate_schedule="cosine",
    gradient_clipping_norm=100,  # of the sum over a batch's phonemes
    num_passes=8,
    monitor="line_error",
)

letters = embedding_layer(data.layer("letters"), VECTOR, param_attr=ParamAttr(initial_std=0.5))
encoded = bidirectional_lstm(letters, ENCODER, return_seq=True)
keys = fc_layer(encoded, ENCODER, LinearActivation())


def shared(name, inputs, size, act):
    """A layer whose weights have names of their own, so that both decoders use the same ones."""
    weights = [ParamAttr(f"{name}.w{place}") for place in range(len(inputs))]
    return fc_layer(inputs, size, act, name, weights, ParamAttr(f"{name}.bias", initial_std=0))


def step(encoded, keys, previous):
    """Take in the last phoneme and what was read for it, look at the letters again, and guess the next."""
    gates = shared("gates", [previous, memory("reading", DECODER)], 3 * DECODER, LinearActivation())
    state = gru_step_layer(
        gates, memory("state", DECODER), name="state", param_attr=ParamAttr("state"), bias_attr=False
    )
    context = simple_attention(encoded, keys, state, ParamAttr("query"), ParamAttr("match"), name="attention")
    reading = shared("reading", [state, context], DECODER, TanhActivation())
    return shared("next", [reading], PHONEMES, SoftmaxActivation())


word = [StaticInput(encoded), StaticInput(keys)]
truth = embedding_layer(data.layer("previous"), VECTOR, param_attr=ParamAttr("phoneme_vectors", initial_std=0.5))
guesses = recurrent_group(step, [*word, truth], name="decoder")
own_choice = GeneratedInput(PHONEMES, "phoneme_vectors", VECTOR)
found = beam_search(step, [*word, own_choice], START, END, beam_size=3, max_length=30, name="search")

# This judges each line by itself, so a word with two pronunciations is wrong at least once.
sequence_error_evaluator(found, data.layer("phonemes"), "line_error", ignore_ids=END)
outputs(cross_entropy(guesses, data.layer("phonemes")), found)
