"""The command that says why scores moved."""

from evalfleet.cli.common import Commands

commands = Commands()
