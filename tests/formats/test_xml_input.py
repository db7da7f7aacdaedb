import gzip
import tracemalloc
from functools import partial
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import at_every_split_size, pieces_of, records

import mapfold as mf

CLEAN = '<all>\n<row id="1"><name>Zoë &amp; Co</name></row>\n<row id="2"><n>1</n><n>2</n></row>\n</all>\n'
ROWS = [{"@id": "1", "name": "Zoë & Co"}, {"@id": "2", "n": ["1", "2"]}]
VARIATIONS = {
    "clean": CLEAN.encode(),
    "byte order mark": ('\ufeff<?xml version="1.0"?>' + CLEAN).encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "Latin-1": ('<?xml version="1.0" encoding="ISO-8859-1"?>' + CLEAN).encode("latin-1"),
    "UTF-16": CLEAN.encode("utf-16"),
    "default namespace": CLEAN.replace("<all>", '<all xmlns="urn:x">').encode(),
    "prefix": CLEAN.replace("<all>", '<all xmlns:x="urn:x">').replace("row", "x:row").encode(),
    "DTD that is never fetched": ('<!DOCTYPE all SYSTEM "absent.dtd">' + CLEAN).encode(),
    "comments": CLEAN.replace("<all>", "<all><!-- <row/> --><![CDATA[<row/>]]><?row <row/> ?>").encode(),
    "wrapped": CLEAN.replace("<all>", '<all><head/><rows a=">">').replace("</all>", "</rows></all>").encode(),
}


@pytest.fixture
def read(tmp_path):
    def saved(text, tag="row", **options):
        (tmp_path / "a.xml").write_text(text, "utf-8")
        return mf.read_xml(tmp_path / "a.xml", tag, **options)

    return saved


@pytest.mark.parametrize("variation", VARIATIONS)
def test_ordinary_variations_give_the_same_records_at_every_split_size(tmp_path, variation):
    read = partial(mf.read, tag="row", as_dict=True)
    assert at_every_split_size(read, tmp_path / "mes données.XML", VARIATIONS[variation]) == [
        (2, ROWS[0]),
        (3, ROWS[1]),
    ]


CONTENT = st.recursive(
    st.sampled_from(["é", "\n", "<r/>", '<r x:a="/>"/>', "<!--<r>-->", "<![CDATA[</r>]]>", "&lt;r>"]),
    lambda inner: st.builds(
        lambda tag, children: f"<{tag}>{''.join(children)}</{tag.split()[0]}>",
        st.sampled_from(["r", "x:r", "g", 'g\n xmlns="urn:g"']),
        st.lists(inner, max_size=3),
    ),
    max_leaves=5,
)


def outermost(element):
    for child in element:
        yield from [child] if child.tag.rpartition("}")[2] == "r" else outermost(child)


def serialized(element):
    element.tail = None
    return ElementTree.tostring(element)


@settings(max_examples=40)
@given(st.lists(CONTENT, max_size=4))
def test_records_are_what_elementtree_finds_at_every_split_size(tmp_path_factory, children):
    data = f'<?xml version="1.0"?>\n<all xmlns:x="urn:x">{"".join(children)}</all>'.encode()
    path = tmp_path_factory.getbasetemp() / "a.xml"
    found = at_every_split_size(partial(mf.read_xml, tag="r"), path, data, serialized)
    assert [text for _, text in found] == list(map(serialized, outermost(ElementTree.fromstring(data))))


def test_a_large_file_is_shared_between_tasks_even_if_compressed(read, tmp_path):
    text = "<all>" + "".join(f'<row n="{number}"/>' for number in range(1000)) + "</all>"
    (tmp_path / "b.xml.gz").write_bytes(gzip.compress(text.encode()))
    for dataset in (read(text), mf.read_xml(tmp_path / "b.xml.gz")):
        counts = [sum(len(batch.records) for batch in piece.read(int)) for piece in pieces_of(dataset, 1000)]
        assert sum(counts) == 1000
        assert max(counts) < 300


def test_a_tag_may_name_its_namespace_or_be_left_out(read):
    text = '<all xmlns:a="urn:a"><row>1</row><a:row>2</a:row><other>3</other></all>'
    found = {tag: [row.text for row in records(read(text, tag))] for tag in ("row", "{urn:a}row", "{}row", None)}
    assert found == {"row": ["1", "2"], "{urn:a}row": ["2"], "{}row": ["1"], None: ["1", "2", "3"]}


def test_a_tag_that_never_occurs_is_pointed_out(read, capsys):
    assert records(read(CLEAN, "Row")) == []
    assert "has no <Row>; its tags include all, row" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("<all>\n<row/>\n<row/>\n<row></all>", 4, "mismatched tag"),
        ("<all>\n<row/>\n<row/>\n<row>a & b</row></all>", 4, "not well-formed"),
        ("<all>\n<row/>\n<row/>\n", 4, "cut short"),
        ("<all>\n<row/>\n<row/></all>\n<all/>", 4, "junk after document element"),
        ("not XML", 1, "not well-formed"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "local.txt">]>\n<row>&x;</row>', 1, "entity &x;"),
        ('<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>\n<row>&b;</row>', 1, "entity &a;"),
        ('<!DOCTYPE a SYSTEM "a.dtd">\n<row>&eacute;</row>', 2, "entity &eacute;"),
        ('<!DOCTYPE a SYSTEM "a.dtd">\n<row a="&amp;&#65;" b="caf&eacute;"/>', 2, "entity &eacute;"),
        ("<all>\n<row>" + "<a>" * 100_000, 2, "deeper than the limit of 200"),
        ("<a>" * 100_000, 1, "deeper than the limit of 200"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("name", ["a.xml", "a.xml.gz"])
def test_an_error_names_the_file_the_line_and_the_cause(make_engine, tmp_path, name, text, line, cause):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    with make_engine(backend="inline", split_size=5), pytest.raises(mf.MapfoldError) as caught:
        mf.read_xml(tmp_path / name, "row").collect()
    assert caught.match(rf"(?s){name}, line {line}\b.*{cause}")


@pytest.mark.parametrize("start", ["<all><row>", '<all><row a="', "<all><!--"])
def test_an_endless_record_is_refused_within_the_limit(inline, read, start):
    dataset = read(start + "x" * 6_000_000, max_record_length="100kB")
    tracemalloc.start()
    with pytest.raises(mf.MapfoldError, match="raise max_record_length"):
        dataset.count()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20
