"""Computes the layout of the access diagram: columns of boxes, from the user's computer to the GPUs."""

from collections import defaultdict
from dataclasses import dataclass

from .context import GuideContext, HardwareGroup

BOX_WIDTH, BOX_HEIGHT = 168, 58
_GAP_X, _GAP_Y = 52, 16
_MAX_BOXES_PER_COLUMN = 4


@dataclass(frozen=True)
class DiagramNode:
    """A box in the diagram."""

    kind: str  # you, vpn, gateway, login, node, partition or more
    name: str = ""
    detail: str = ""
    after: DiagramNode | None = None  # the predecessor, from which an arrow leads to this node

    @property
    def column(self) -> int:
        """Return the index of the node's column, which is its distance from the user's computer."""
        return self.after.column + 1 if self.after else 0


@dataclass(frozen=True)
class DiagramLayout:
    """The size of the diagram and the position of each box, in pixels."""

    width: int
    height: int
    corners: dict[DiagramNode, tuple[int, int]]  # the top left corner of each box


def compute_layout(context: GuideContext) -> DiagramLayout:
    """Return the layout for `context`. The last box of a full column stands for all remaining nodes."""
    columns: dict[int, list[DiagramNode]] = defaultdict(list)
    for node in _list_nodes(context):
        columns[node.column].append(node)
    for nodes in columns.values():
        if len(nodes) > _MAX_BOXES_PER_COLUMN:
            overflow = nodes[_MAX_BOXES_PER_COLUMN - 1 :]
            nodes[_MAX_BOXES_PER_COLUMN - 1 :] = [DiagramNode("more", str(len(overflow)), after=overflow[0].after)]
    height = max(map(len, columns.values())) * (BOX_HEIGHT + _GAP_Y) - _GAP_Y
    corners = {
        node: (column * (BOX_WIDTH + _GAP_X), (height + _GAP_Y + (2 * row - len(nodes)) * (BOX_HEIGHT + _GAP_Y)) // 2)
        for column, nodes in columns.items()
        for row, node in enumerate(nodes)
    }
    return DiagramLayout(len(columns) * (BOX_WIDTH + _GAP_X) - _GAP_X, height, corners)


def _list_nodes(context: GuideContext) -> list[DiagramNode]:
    entry_nodes = [DiagramNode("you")]
    if context.access.vpn:
        entry_nodes.append(DiagramNode("vpn", context.access.vpn.name, after=entry_nodes[0]))
    gpus_by_host = {name: group.gpus for group in context.machines for name in group.names}
    nodes_by_name: dict[str, DiagramNode] = {}
    for route in context.ways:
        if route.name == route.machine and not (route.kind == "node" and context.queues):
            predecessor = nodes_by_name.get(route.via or "", entry_nodes[-1])
            nodes_by_name[route.name] = DiagramNode(
                route.kind, route.name, gpus_by_host.get(route.host or "") or route.address, predecessor
            )
    login_node = nodes_by_name[context.logins[0].name] if context.logins else entry_nodes[-1]
    partition_nodes = (
        DiagramNode("partition", summary.partition.name, _format_gpus(summary.machines), login_node)
        for summary in context.queues
    )
    return [*entry_nodes, *nodes_by_name.values(), *partition_nodes]


def _format_gpus(groups: tuple[HardwareGroup, ...]) -> str:
    return ", ".join(group.gpus for group in groups if group.gpus)
