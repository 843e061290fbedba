"""What every part uses: errors, checks, options, seeds, threads and files."""
