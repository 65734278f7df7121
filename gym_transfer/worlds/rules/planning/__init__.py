"""From rules and one look at a level to routes, tables and policies."""
