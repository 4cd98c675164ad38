"""Tables, charts, pages and drawings."""
