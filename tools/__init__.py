"""Everything that tests or measures Jitney from outside. `tools/run` lists the commands."""
