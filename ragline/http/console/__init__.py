"""The web console of `ragline serve`: pages rendered here, with no script and nothing from other hosts."""
