"""An index's file as bytes, to inspect or damage. It follows docs/internals/storage.md."""

import struct
from dataclasses import dataclass

BLOCK = 8192
HEADER = 24
NONE = 0xFFFFFFFF
FREE, LIVE, DEAD, ROUTER = 0, 1, 2, 16
DUPLICATE = 4 | 8  # one that has a digest
UNLINKED = 8
FREE_TREE, FREE_CENTRE = 0xFFFF, 0x7FC0F4EE
META_PAGE, NODE_PAGE, CENTRE_PAGE, NULL_PAGE, ZERO_PAGE, TREE_PAGE = 1, 2, 3, 4, 5, 6

# Each field's offset and format.
PAGE = {"lower": (12, "H"), "next": (BLOCK - 8, "I"), "kind": (BLOCK - 4, "H")}
PAGE |= {"page_id": (BLOCK - 2, "H"), "first_float": (HEADER, "f"), "first_word": (HEADER, "I")}
PAGE |= {"first_tid_block": (HEADER, "H"), "first_tid_offset": (HEADER + 4, "H")}
META = {"magic": (0, "I"), "format_version": (4, "I"), "metric": (16, "I"), "dims": (20, "I")}
META |= {"code_bits": (24, "I"), "degree": (28, "I"), "edge_bits": (32, "I")}
META |= {"filter_bytes": (36, "I"), "entry": (156, "I"), "entry_level": (160, "I")}
META |= {"last_centre_block": (68, "I"), "null_first": (72, "I"), "null_with_room": (80, "I")}
META |= {"free_tree_page": (88, "I"), "free_centre": (92, "I"), "needs_cleanup": (104, "I")}
META |= {"insert_centre": (120, "I"), "generation": (124, "I"), "linked_generation": (128, "I")}
META |= {"extent_count": (136, "I"), "segment_count": (140, "I"), "last_generation": (144, "I")}
META |= {"claimed_to": (148, "I"), "extent_first": (1040, "I"), "extent_end": (1044, "I")}
META |= {"calibrated_vertices": (920, "I"), "distance_ratio": (928, "f"), "lost_ratio": (932, "f")}
META |= {"lost_share": (936, "f")}
META |= {f"curve{i}": (940 + 4 * i, "f") for i in range(24)}
NODE = {"row_block": (0, "I"), "row_offset": (4, "H"), "flags": (6, "B"), "edge_count": (7, "B")}
NODE |= {"version": (8, "I"), "next": (12, "I"), "centre": (16, "I"), "radius": (20, "f")}
NODE |= {"scale": (24, "f"), "length": (28, "f"), "first_float": (32, "f")}
TREE = PAGE | {"tree": (HEADER, "H"), "level": (HEADER + 2, "H")}
TREE |= {f"word{i}": (HEADER + 24 + 4 * i, "I") for i in range(12)}


@dataclass
class Fields:
    """A structure within the file: `node["next"] = 5`."""

    data: bytearray
    start: int
    places: dict
    number: int

    @property
    def block(self):
        return self.start // BLOCK

    def __getitem__(self, name):
        offset, kind = self.places[name]
        return struct.unpack_from(kind, self.data, self.start + offset)[0]

    def __setitem__(self, name, value):
        offset, kind = self.places[name]
        struct.pack_into(kind, self.data, self.start + offset, value)


def file_bytes(cluster, db, name="items_v"):
    """A relation's main fork, with all changes so far if it is logged."""
    db.sql("CHECKPOINT")
    return (cluster.data / db.one(f"SELECT pg_relation_filepath('{name}')")).read_bytes()


class IndexFile:
    def __init__(self, content):
        self.data = bytearray(content)
        self.meta = Fields(self.data, HEADER, META, 0)
        self.pages = [
            Fields(self.data, block * BLOCK, PAGE, block) for block in range(len(content) // BLOCK)
        ]
        unit = 4 if self.meta["code_bits"] == 32 else 32
        edges = 32 + -(-self.meta["dims"] * self.meta["code_bits"] // (8 * unit)) * unit
        if self.meta["code_bits"] > 32:  # the whole code of a sparse vector or an array
            edges = 32 + self.meta["code_bits"] // 8
        values = {f"value{i}": (edges + 4 * i, "I") for i in range(self.meta["filter_bytes"] // 4)}
        edges += self.meta["filter_bytes"]
        edge_code = self.meta["edge_bits"] and 8 + self.meta["edge_bits"] // 8
        self.node_size = edges + 4 * self.meta["degree"]
        self.slot_size = size = self.node_size + edge_code * self.meta["degree"]
        self.per_page = (BLOCK - HEADER - 8) // size
        places = NODE | {f"edge{i}": (edges + 4 * i, "I") for i in range(self.meta["degree"])}
        places |= values | {"vertex": places["edge0"], "vertex_version": places["edge1"]}
        self.nodes = {
            (number := page.number * self.per_page + slot): Fields(
                self.data, page.start + HEADER + slot * size, places, number
            )
            for page in self.pages
            if page["kind"] == NODE_PAGE
            for slot in range(self.per_page)
        }

    def page(self, kind):
        return next(page for page in self.pages if page["kind"] == kind)

    def tree_page(self, block):
        return Fields(self.data, block * BLOCK, TREE, block)

    def node(self, flags):
        """The first node with these flags that is not a vertex with duplicates."""
        return next(
            node
            for node in self.nodes.values()
            if node["flags"] == flags and (flags != LIVE or node["next"] == NONE)
        )

    def duplicate_list(self):
        """The first vertex that has duplicates, followed by them."""
        nodes = [next(n for n in self.nodes.values() if n["flags"] == LIVE and n["next"] != NONE)]
        while nodes[-1]["next"] != NONE:
            nodes.append(self.nodes[nodes[-1]["next"]])
        return nodes
