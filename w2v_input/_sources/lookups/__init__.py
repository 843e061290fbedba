"""The `SampledLookups` source: inputs drawn from a list, and read from a look-up table on disk."""
