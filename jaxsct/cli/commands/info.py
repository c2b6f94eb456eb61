from pathlib import Path
from typing import Annotated

import typer

from jaxsct.cli import terminal

EXAMPLES = ("jaxsct info head.safetensors",)


def info(model: Annotated[Path, typer.Argument(help="The model file that fit wrote.")]) -> None:
    """Show what a model was trained on, with which version and settings, and how it scored."""
    from jaxsct.workflows.info import describe_model

    for topic, text in describe_model(model).items():
        terminal.say(f"{topic + ':':<17}{text}")
