"""Commands that set experiments side by side."""

from evalfleet.cli.common import Commands

commands = Commands()
