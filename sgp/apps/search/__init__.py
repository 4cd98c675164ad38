"""Finding images by a pattern of triples, or by a sentence. A pattern needs neither torch nor a download."""
