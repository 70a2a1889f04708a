add_part(control util)
