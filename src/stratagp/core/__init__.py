"""Parameters, linear algebra, compilation and the runtime. This file imports nothing, so that start-up is quick."""
