"""The commands, by group. `bakeoff.cli.registry` imports a module only when one of its commands is invoked."""
