"""The web console of `ragline serve`: server-rendered pages with no script and nothing from other hosts."""
