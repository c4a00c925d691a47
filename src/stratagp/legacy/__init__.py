"""Model parts that occur only in files of formats 2 and 3. They can predict, but no current fit creates them."""
