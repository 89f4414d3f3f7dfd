import networkx as nx
import pytest

import cnnsim

GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="w" for="edge" attr.name="weight" attr.type="double"><default>0.25</default></key>
<key id="g" for="edge" attr.name="gain" attr.type="double"><default>3</default></key>
<graph edgedefault="directed"><node id="a"/><node id="b"/>
<edge source="a" target="b"/><edge source="b" target="a"><data key="w">2</data></edge>
</graph></graphml>"""
GEXF = """<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph defaultedgetype="directed">
<attributes class="edge"><attribute id="0" title="gain" type="double"><default>3</default></attribute>
</attributes><nodes><node id="a"/><node id="b"/></nodes>
<edges><edge id="0" source="a" target="b"/><edge id="1" source="b" target="a"/></edges>
</graph></gexf>"""


@pytest.mark.parametrize(
    ("read", "text", "attribute", "expected"),
    [
        (nx.read_graphml, GRAPHML, "weight", [[0, 2], [0.25, 0]]),
        (nx.read_graphml, GRAPHML, "gain", [[0, 3], [3, 0]]),
        (nx.read_gexf, GEXF, "gain", [[0, 3], [3, 0]]),
        (nx.read_gexf, GEXF, "weight", [[0, 1], [1, 0]]),
    ],
    ids=["graphml-weight", "graphml-gain", "gexf-gain", "gexf-weight"],
)
def test_an_edge_takes_the_default_of_its_file(tmp_path, read, text, attribute, expected):
    (tmp_path / "graph").write_text(text)
    net = cnnsim.Network(cnnsim.Shunting(), read(tmp_path / "graph"), inhibition=attribute)
    assert net.matrix("inhibition").toarray().tolist() == expected


def test_a_node_takes_the_default_clamp():
    graph = nx.Graph([(0, 1), (1, 2)], node_default={"clamp": cnnsim.Clamp(1)})
    graph.nodes[1]["clamp"] = None
    assert cnnsim.Network(cnnsim.Shunting(), graph, inhibition=1).size == 1


def test_a_graph_without_edges_does_not_drop_a_matrix():
    with pytest.raises(ValueError, match="an edge attribute or one weight"):
        cnnsim.Network(cnnsim.ChuaYang(), nx.empty_graph(2), feedback=[[2, 1], [-2, 3]])
    assert not cnnsim.Network(cnnsim.ChuaYang(), nx.empty_graph(2), feedback=1).matrix("feedback").nnz
