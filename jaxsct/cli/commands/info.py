from pathlib import Path
from typing import Annotated

import typer

from jaxsct import workflows
from jaxsct.cli import terminal

EXAMPLES = ("jaxsct info head.safetensors",)


def info(model: Annotated[Path, typer.Argument(help="The model file that fit wrote.")]) -> None:
    """Show what a model was trained on, with which version and settings, and how it scored."""
    for topic, text in workflows.describe_model(model).items():
        terminal.say(f"{topic + ':':<17}{text}".replace("\n", "\n" + 17 * " "))
