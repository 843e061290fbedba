"""The one reader of tables: text columns, baskets, edges and test sets, from files and frames."""
