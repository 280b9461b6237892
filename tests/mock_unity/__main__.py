"""The mock player's command line. A build's executable runs the `play` command."""

import itertools
import json
import os
import sys
from contextlib import suppress
from pathlib import Path


def parse_options(tokens):
    options = dict(token.split("=", 1) for token in tokens if "=" in token)
    for key, text in options.items():
        with suppress(ValueError):
            options[key] = json.loads(text)
    return options


def claim_launch_index(data_directory):
    """Return the index of earlier launches of this build."""
    for index in itertools.count():
        with suppress(FileExistsError):
            (data_directory / f"launch-{index}").touch(exist_ok=False)
            return index


def main():
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import mock_unity

    match sys.argv[1:]:
        case ["build", directory, scene, *tokens]:
            print(mock_unity.create_build(directory, scene, **parse_options(tokens)))
            return
        case ["editor", scene, *tokens]:
            options = {"scene": scene, **parse_options(tokens)}
            arguments = tokens if "--mlagents-port" in tokens else ["--mlagents-port", "5004"]
        case ["play", data_directory, *arguments]:
            options = json.loads(Path(data_directory, "options.json").read_text(encoding="utf-8"))
            options |= options.pop("launches", {}).get(str(claim_launch_index(Path(data_directory))), {})
        case _:
            sys.exit(mock_unity.__doc__)

    from mock_unity.player import run_player

    run_player(arguments, options)


main()
