"""`python -m tests.import_circles` fails if any of the package's modules import each other.

Imports under `TYPE_CHECKING` and inside functions count: they hide a circle from Python, but a
reader still cannot understand either module without the other.
"""

import sys

import grimp


def circles(package):
    """For each group of modules that can all reach each other, the imports within it."""
    graph = grimp.build_graph(package, cache_dir=None)
    groups = {
        frozenset(graph.find_upstream_modules(module) & graph.find_downstream_modules(module))
        | {module}
        for module in graph.modules
    }
    return [
        {each: sorted(graph.find_modules_directly_imported_by(each) & group) for each in group}
        for group in sorted(groups, key=min)
        if len(group) > 1
    ]


if __name__ == "__main__":
    found = circles("django_workflows")
    for circle in found:
        print("These modules import each other:")
        for module, imported in sorted(circle.items()):
            print(f"    {module} -> {', '.join(imported)}")
    sys.exit(bool(found))
