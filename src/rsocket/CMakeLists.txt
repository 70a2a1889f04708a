add_part(rsocket util)
