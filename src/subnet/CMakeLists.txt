add_part(subnet util)
