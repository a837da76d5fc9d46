"""The command that lists an experiment's items."""

from evalfleet.cli.common import Commands

commands = Commands()
