add_part(device util)
