"""The `w2v-input` command. Heavy imports wait until a subcommand needs them."""
