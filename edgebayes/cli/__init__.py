"""The command line. Each public module here is one command, loaded only when it is asked for."""

import importlib
import pkgutil
from typing import Any

import click

from edgebayes import __version__
from edgebayes.errors import EdgeBayesError

_WORKSTATION_PACKAGES = {
    "flatbuffers",
    "jinja2",
    "matplotlib",
    "nncf",
    "onnx",
    "timm",
    "torch",
    "transformers",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for _, name, _ in pkgutil.iter_modules(__path__) if not name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of its output has gone
        except (EdgeBayesError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            if error.name not in _WORKSTATION_PACKAGES:
                raise
            raise click.ClickException(
                f"This needs {error.name}, which the runtime alone does not bring. "
                "Install edgebayes with its [export] extra: pip install '.[export]' in a checkout."
            ) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Models that know when they don't know, on small Intel devices."""
