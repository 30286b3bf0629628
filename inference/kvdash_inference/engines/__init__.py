"""One folder an engine, with all that kvdash knows of it. `registry` lists them."""
