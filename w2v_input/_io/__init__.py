"""What every step needs: errors, limits, options, compiling, and safe reads and writes."""
