"""The `evict` command. Modules here import the library lazily, so that `--help` stays quick."""
