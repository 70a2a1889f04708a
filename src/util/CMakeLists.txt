add_part(util)
