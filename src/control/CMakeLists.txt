add_part(control subnet util)
