"""The everyday jobs as lazy Polars queries, in which no Python function runs."""

import polars as pl

REQUEST = r'^\S+ \S+ \S+ \[(?<stamp>[^\]]+)\] "\w+ (?<path>\S+) [^"]*" (?<status>\d{3}) (?<size>\d+|-)'
STOP = ["", "the", "a", "an", "of", "or", "and", "to", "in", "is", "as", "by"]


def weblog(path):
    hour = pl.col("stamp").str.to_datetime("%d/%b/%Y:%H:%M:%S %z").dt.truncate("1h")
    return (
        pl.scan_lines(path)
        .select(pl.col("line").str.extract_groups(REQUEST))
        .unnest("line")
        .filter(pl.col("status").cast(pl.Int32) < 400)
        .group_by(hour=hour, section=pl.col("path").str.split("/").list.get(1))
        .agg(pl.col("size").cast(pl.Int64, strict=False).sum())
        .select(pl.col("hour").dt.strftime("%Y-%m-%d %H ") + pl.col("section"), "size")
    )


def orders(path):
    cents = (pl.col("price") * 100).round().cast(pl.Int64) * pl.col("quantity")
    return (
        pl.scan_csv(path)
        .filter(status="paid")
        .group_by("country", month=pl.col("day").str.head(7))
        .agg(pl.len(), cents=cents.sum())
        .select(pl.concat_str("country", "month", separator=" "), "len", "cents")
    )


def events(path):
    user, system = pl.col("user").struct["id"], pl.col("device").struct["os"].fill_null("unknown")
    return (
        pl.scan_ndjson(path)
        .filter(pl.col("type").is_in(["click", "buy"]), pl.col("items").list.len() > 0)
        .select("items", user=user, system=system)
        .explode("items")
        .unnest("items")
        .group_by("sku", "system")
        .agg(pl.col("user").n_unique(), pl.col("cents").sum())
    )


def segments(path):
    names = ["customer", "segment", "who"]
    customers = pl.scan_csv(path.with_name("customers.tsv"), separator="\t", has_header=False, new_columns=names)
    return pl.scan_csv(path).join(customers, on="customer").group_by("segment").agg(pl.col("quantity").sum())


def bigrams(path):
    word, row = pl.col("word"), pl.col("index")
    return (
        pl.scan_lines(path)
        .with_row_index()
        .select(row, word=pl.col("line").str.to_lowercase().str.split(" "))
        .explode("word")
        .with_columns(word.str.strip_chars(".,;:()[]"))
        .filter(~word.is_in(STOP))
        .with_columns(following=word.shift(-1), same_line=row == row.shift(-1))
        .filter("same_line")
        .group_by(pl.concat_str("word", "following", separator=" "))
        .len()
        .filter(pl.col("len") >= 5)
    )
