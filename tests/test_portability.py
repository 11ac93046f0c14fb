"""What Windows and macOS would need of rgm, as far as Linux can show it."""

import subprocess
import sys

import without_posix

from rgm.checkpoint.folders import WEIGHTS


def test_the_commands_need_nothing_that_only_posix_has(nested_rnn, cli):
    def hidden(*arguments, input=""):
        command = [sys.executable, without_posix.__file__, *arguments]
        done = subprocess.run(command, input=input, capture_output=True, text=True, env=without_posix.environment())
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        return done.stdout

    def weights(folder):
        return (nested_rnn / folder / "pass-00001" / WEIGHTS).read_bytes()

    train = ["train", "--config=config.py", "--config_args=quiet=1", "--trainer_count=2"]
    cli(*train, "--save_dir=usual", "--num_passes=2")
    hidden(*train, "--save_dir=out", "--num_passes=1")
    hidden(*train, "--save_dir=out", "--num_passes=2", "--resume")
    assert weights("out") == weights("usual")

    test = ["test", "--config=config.py", "--config_args=quiet=1", "--init_model_path=out", "--json"]
    assert hidden(*test).split('"seconds"')[0] == cli(*test).stdout.split('"seconds"')[0] != ""
    predict, sample = ["predict", "--init_model_path=out"], '{"word": [[1, 2], [3]]}\n'
    assert hidden(*predict, input=sample) == cli(*predict, input=sample).stdout != ""
