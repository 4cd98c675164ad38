"""One reader per source. Each is `read(options, *, settings...) -> Source`, named by a file in `configs/data/`."""
