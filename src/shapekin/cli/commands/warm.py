import click


@click.command()
@click.argument("methods", nargs=-1, metavar="[NAME]...", help="Default: all methods.")
def warm(methods: tuple[str, ...]) -> None:
    """Precompile the methods' kernels for this CPU, so that jobs start without compiling."""
    from shapekin.pipeline.warm import warm_cache

    for line in warm_cache(methods):
        print(line)
