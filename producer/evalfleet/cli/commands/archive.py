"""Commands that carry whole experiments between stores."""

from evalfleet.cli.common import Commands

commands = Commands()
