"""Pictures of configurations."""

from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label
from nelsa.figures.maps import colour_bar, grid_map
from nelsa.figures.sources import Source, run_of


def configurations(source: Source, count: int = 4) -> Figure:
    """Configurations as they were drawn, before reweighting. One plane and one component are shown."""
    run = run_of(source)
    x, colours, (low, high), label = run.lattice.picture(run.ensemble().selection(count)[0])
    planes = x.reshape(len(x), -1, *(1, *x.shape[1:])[-2:])[:, 0].double().numpy()
    for ax, plane in zip(panels(len(planes), aspect=0.87, narrowest=40), planes, strict=True):
        drawn = grid_map(ax, plane, Label(label), cmap=colours, vmin=low, vmax=high)
        labelled(ax, "", "", xticks=[], yticks=[])
    colour_bar(ax, drawn, Label(label))
    return ax.figure  # type: ignore[return-value]
