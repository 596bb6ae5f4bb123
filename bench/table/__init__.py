"""The table: every route and shape, beside the peers' methods and the limit."""
