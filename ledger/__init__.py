"""The books: lease records, the cost CSV and its schema, rollup and the gate."""
