"""Programs written against dataconv 0.1.0, whose results are in `tests/released/0.1.0`.

A case is a function without arguments. It runs in an empty folder, uses only public names and the
command line, and returns plain JSON. Neither a case nor its record may change: a difference means
that somebody's program has changed its results.

A case with "seeded" in its name rests on the random numbers of NumPy or torch.
"""

from released_cases import conversions, datasets, interface, loading, plugins, stored

# By the name of their record.
GROUPS = {
    "sources": conversions.SOURCE_CASES,
    "flags": conversions.FLAG_CASES,
    "refusals": conversions.REFUSAL_CASES,
    "plugins": plugins.CASES,
    "datasets": datasets.CASES,
    "loading": loading.CASES,
    "stored": stored.CASES,
    "interface": interface.CASES,
}
