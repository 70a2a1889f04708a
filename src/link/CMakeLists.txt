add_part(link wire control util)
