import pytest
import sql_oracle


@pytest.fixture
def inline(make_engine):
    """Splits so small that any input has several."""
    with make_engine(backend="inline", split_size="2kB") as entered:
        yield entered


@pytest.fixture(scope="session")
def tpch(tmp_path_factory):
    """The tables, their oracle, and the same as Parquet files with several row groups."""
    tables = sql_oracle.tpch_tables(tmp_path_factory.mktemp("generated"))
    return tables, sql_oracle.Oracle(tables), sql_oracle.as_parquet(tables, tmp_path_factory.mktemp("tpch"), 3)


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """The same for two small random tables."""
    tables = sql_oracle.random_tables()
    return tables, sql_oracle.Oracle(tables), sql_oracle.as_parquet(tables, tmp_path_factory.mktemp("drawn"), 2)
