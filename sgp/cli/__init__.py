"""The `sgp` command. Each subcommand calls its function in `sgp.api`, and prints the result."""

import sys

from sgp.version import VERSION

COMMANDS = {
    "photos": "make scene graphs for a folder of photographs, with no data set",
    "preprocess": "turn a data set into a store",
    "train": "train a model or a detector",
    "eval": "score a run or a prediction file",
    "predict": "make scene graphs for your own images",
    "search": "find images by a pattern of triples, or by a sentence",
    "review": "list what a store's annotations may lack or have wrong, or which images to label next",
    "export": "write a run as one ONNX file",
    "reproduce": "train and score every model, into one table",
}


def main() -> None:
    """`sgp COMMAND [key=value ...]`"""
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help"):
        listing = "\n".join(f"  {name:<12}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: sgp COMMAND [key=value ...]\n\n{listing}\n\n`sgp COMMAND --help` lists a command's keys.")
    elif command == "--version":
        print(f"sgp {VERSION}")
    elif command not in COMMANDS:
        sys.exit(f"error: {command!r} is not a command; the choices are: {', '.join(COMMANDS)}")
    else:
        from sgp.cli.launch import launch

        del sys.argv[1]
        launch(command)
